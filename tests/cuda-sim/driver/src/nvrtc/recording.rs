//! What the real NVRTC answered to one program, and its form as a text file.

use std::collections::BTreeMap;
use std::fmt;

use super::Status;

/// Stands for the program's file name in a recorded log, because the key leaves that name out.
pub(super) const PROGRAM_NAME: &str = "<program>";

const LOG_HEADING: &str = "---- log\n";
const PTX_HEADING: &str = "---- ptx\n";

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Recording {
    /// For the reader: the key already covers them.
    pub(super) defines: Vec<String>,
    pub(super) status: Status,
    pub(super) lowered: BTreeMap<String, String>,
    pub(super) log: String,
    pub(super) ptx: String,
}

impl Recording {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let text = text.replace("\r\n", "\n");
        let (head, rest) = text.split_once(LOG_HEADING)?;
        let (log, ptx) = rest.rsplit_once(PTX_HEADING)?;
        let mut recording = Self {
            log: log.to_owned(),
            ptx: ptx.to_owned(),
            ..Self::default()
        };
        for line in head.lines() {
            match line.split_once(": ")? {
                ("define", define) => recording.defines.push(define.to_owned()),
                ("status", status) => recording.status = status.parse().ok()?,
                ("lowered", pair) => {
                    let (expression, name) = pair.rsplit_once(" = ")?;
                    recording
                        .lowered
                        .insert(expression.replace("\\n", "\n"), name.to_owned());
                }
                _ => return None,
            }
        }
        Some(recording)
    }
}

impl fmt::Display for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for define in &self.defines {
            writeln!(f, "define: {}", define.replace('\n', " "))?;
        }
        writeln!(f, "status: {}", self.status)?;
        for (expression, name) in &self.lowered {
            writeln!(f, "lowered: {} = {name}", expression.replace('\n', "\\n"))?;
        }
        write!(f, "{LOG_HEADING}{}{PTX_HEADING}{}", self.log, self.ptx)
    }
}

/// NVRTC's PTX without comments, blank lines and debug data. That keeps a recording short, and free
/// of the paths of the machine that made it.
pub(super) fn without_notes(ptx: &str) -> String {
    let mut kept = String::new();
    for line in ptx.lines() {
        let code = line.split("//").next().unwrap_or_default();
        let words = Vec::from_iter(code.split_whitespace());
        match words.first() {
            // Debug data comes last.
            Some(&".file" | &".section") => break,
            Some(&".loc") | None => {}
            Some(label) if label.starts_with("$L__func_") || label.starts_with("$L__tmp") => {}
            Some(_) => kept.extend([&words.join(" "), "\n"]),
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recording_survives_its_file() {
        let recording = Recording {
            defines: vec!["N=4".to_owned()],
            status: 6,
            lowered: [("f<1 == 1>".to_owned(), "_Z1f".to_owned())].into(),
            log: "a.cu(1): error\n\n".to_owned(),
            ptx: ".version 9.0\n".to_owned(),
        };
        assert_eq!(Recording::parse(&recording.to_string()), Some(recording));
    }

    #[test]
    fn only_code_is_kept() {
        let ptx = "// note\n\n.entry f()\n{\n\t.loc\t1 2 0\n$L__tmp0:\n\t{ // call\n\
                   \tcall \tg;\n\t}\n}\n\t.file\t1 \"a.cu\"\n";
        assert_eq!(without_notes(ptx), ".entry f()\n{\n{\ncall g;\n}\n}\n");
    }
}
