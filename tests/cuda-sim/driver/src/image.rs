//! What the driver knows of a module of PTX, which the PTX engine reads for it.

use crate::kernel::Body;

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) signature: ptx::Signature,
    /// Its module's.
    pub(crate) target: u32,
    pub(crate) shared_bytes: usize,
    pub(crate) local_bytes: usize,
    /// An error says what the engine lacks, which matters only if the kernel is launched.
    pub(crate) body: Result<Body, ptx::Error>,
}

impl Entry {
    /// The offset and the size of each parameter.
    pub(crate) fn layout(&self) -> impl Iterator<Item = (usize, usize)> {
        let parameters = self.signature.parameters.iter();
        parameters.map(|parameter| (parameter.offset, parameter.size))
    }

    /// The limit from `.reqntid` or `.maxntid`.
    pub(crate) fn max_threads(&self) -> Option<usize> {
        let required = self.signature.required_block;
        let required = required.map(|axes| axes.into_iter().fold(1, u32::saturating_mul));
        Some(required.or(self.signature.max_threads)? as usize)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Ptx {
    /// 90 for `sm_90`.
    pub(crate) target: u32,
    pub(crate) entries: Vec<Entry>,
    /// `None` for an image with nothing in it.
    pub(crate) module: Option<ptx::Module>,
}

/// Reads `text`, or says what is wrong with it.
pub(crate) fn parse(text: &str) -> Result<Ptx, String> {
    version(text).ok_or("the .version directive is missing")?;
    let module = ptx::Module::open(text).map_err(|error| error.to_string())?;
    let target = directive(text, ".target sm_").ok_or("the .target directive is missing")?;
    let digits = target.trim_end_matches(['a', 'f', ',']);
    let target = (digits.parse()).map_err(|_| format!("unknown target 'sm_{target}'"))?;
    let entry = |signature: &ptx::Signature| match module.kernel(&signature.name) {
        Err(error) if error.kind == ptx::ErrorKind::Malformed => Err(error.to_string()),
        kernel => Ok(Entry {
            signature: signature.clone(),
            target,
            shared_bytes: kernel.as_ref().map_or(0, ptx::Kernel::static_shared_bytes),
            local_bytes: kernel.as_ref().map_or(0, ptx::Kernel::local_bytes),
            body: Body::of(&signature.name, kernel),
        }),
    };
    Ok(Ptx {
        target,
        entries: Result::from_iter(module.signatures().iter().map(entry))?,
        module: Some(module),
    })
}

/// The version that `text` starts with, which a driver checks before it reads on.
pub(crate) fn version(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = directive(text, ".version ")?.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// The rest of the word that follows `start`, on the first line that begins with that.
fn directive<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    let mut lines = text.lines();
    let rest = lines.find_map(|line| line.trim_start().strip_prefix(start))?;
    rest.split_whitespace().next()
}
