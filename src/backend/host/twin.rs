//! A Rust kernel that runs in place of one that its module declares.

use crate::types::error::{Error, Result};
use crate::types::signature::{KernelInfo, Param, ParamKind, Scalar};

/// Returns what a launch of `twin` is checked against. The signature and limits come from
/// `declared`, so that the launch is refused and ordered as it would be on a GPU. The names come
/// from `twin`.
pub(super) fn describe(twin: &KernelInfo, declared: &KernelInfo) -> Result<KernelInfo> {
    if let Some((ours, theirs)) = twin.params.as_ref().zip(declared.params.as_ref()) {
        if ours.len() != theirs.len() {
            let list = |params: &[Param]| {
                let types = Vec::from_iter(params.iter().map(|param| param.spelling.as_str()));
                format!("{} ({})", params.len(), types.join(", "))
            };
            return Err(Error::invalid(format!(
                "the Rust kernel takes {}, but the kernel that it stands in for takes {}",
                list(ours),
                list(theirs)
            )));
        }
        if let Some(index) = (0..ours.len()).find(|&i| !fits(ours[i].kind, theirs[i].kind)) {
            return Err(Error::invalid(format!(
                "parameter {} of the Rust kernel is {}, but the kernel that it stands in for takes {}",
                index + 1,
                ours[index].spelling,
                theirs[index].spelling
            )));
        }
    }
    Ok(KernelInfo {
        name: twin.name.clone(),
        symbol: twin.symbol.clone(),
        params: declared.params.clone().or_else(|| twin.params.clone()),
        ..declared.clone()
    })
}

/// Whether a twin that takes `ours` can be given what is passed for `theirs`, and does no more with
/// it than `theirs` allows.
fn fits(ours: ParamKind, theirs: ParamKind) -> bool {
    use ParamKind::{Aggregate, Opaque, Pointer, Unknown, Untyped};
    match (ours, theirs) {
        (_, Unknown | Opaque) => true,
        (ParamKind::Scalar(ours), ParamKind::Scalar(theirs)) => ours.passes_for(theirs),
        (
            Pointer {
                pointee, constant, ..
            },
            Pointer {
                pointee: declared,
                constant: only_read,
                ..
            },
        ) => {
            let is_same = |(ours, theirs)| ours == theirs || ours == Scalar::U8;
            pointee.zip(declared).is_none_or(is_same) && (constant || !only_read)
        }
        (Pointer { .. }, ParamKind::Scalar(_) | Aggregate { .. }) => false,
        (ParamKind::Scalar(ours), Pointer { .. }) if ours.is_float() => false,
        // A twin may take a pointer as a bare address.
        (_, ParamKind::Scalar(_) | Pointer { .. } | Aggregate { .. } | Untyped { .. }) => {
            ours.size() == theirs.size()
        }
    }
}
