//! Notes what a run of the tests has asked of the simulated NVRTC, so that the real one can be
//! asked the same afterwards, once for each program.

use std::path::PathBuf;

use super::program::Source;
use super::store::replace_file;

fn folder() -> Option<PathBuf> {
    let folder = std::env::var_os("CUDA_SIM_REQUESTS")?;
    (!folder.is_empty()).then(|| folder.into())
}

/// Keeps the first request with this key, if `CUDA_SIM_REQUESTS` names a folder.
pub(super) fn note(key: &str, source: &Source, options: &[String]) {
    let Some(path) = folder().map(|folder| folder.join(key)) else {
        return;
    };
    if path.exists() {
        return;
    }
    // Each field is a letter for its kind, and a C string.
    let field = |kind: char, text: &String| format!("{kind}{text}\0");
    let mut text = field('n', &source.name) + &field('t', &source.text);
    for (name, header) in &source.headers {
        text += &(field('h', name) + &field('b', header));
    }
    text.extend(source.expressions.iter().map(|name| field('e', name)));
    text.extend(options.iter().map(|option| field('o', option)));
    // A test may have taken every descriptor. A request that no test notes shows as a recording
    // that is not needed.
    let _ = replace_file(&path, &text);
}

#[cfg(test)]
mod tests {
    use std::fs;

    use cuda_sim::DriverVersion;

    use super::*;

    #[test]
    #[ignore = "needs CUDA_SIM_REQUESTS, and CUDA_SIM_RECORD to name the real NVRTC"]
    fn real_compiler_answers_the_noted_requests() {
        let folder = folder().expect("CUDA_SIM_REQUESTS names a folder");
        assert!(std::env::var_os("CUDA_SIM_RECORD").is_some());
        let files = Vec::from_iter(fs::read_dir(folder).unwrap().flatten());
        assert!(!files.is_empty(), "no request was noted");
        for file in files {
            let text = fs::read_to_string(file.path()).unwrap();
            let fields = |kind| {
                let fields = text.split('\0');
                Vec::from_iter(
                    fields.filter_map(|field| Some(field.strip_prefix(kind)?.to_owned())),
                )
            };
            let source = Source {
                name: fields('n').concat(),
                text: fields('t').concat(),
                headers: fields('h').into_iter().zip(fields('b')).collect(),
                expressions: fields('e'),
            };
            // With the real NVRTC named, this saves a recording.
            let options = [fields('o'), vec!["-arch=sm_90".to_owned()]].concat();
            source.compile(&options, DriverVersion::V13_0);
        }
    }
}
