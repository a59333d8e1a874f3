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

/// NVRTC's PTX without instructions, comments and debug data, which the simulator never reads.
///
/// That keeps a recording short, and the same when only the inside of a header changes.
pub(super) fn declarations(ptx: &str) -> String {
    let mut kept = String::new();
    let mut depth = 0;
    for line in ptx.lines() {
        let code = line.split("//").next().unwrap_or_default().trim_end();
        let Some(word) = code.split_whitespace().next() else {
            continue;
        };
        // Debug data comes last.
        if depth == 0 && [".file", ".section"].contains(&word) {
            break;
        }
        let before = depth;
        depth = depth + code.matches('{').count() - code.matches('}').count();
        if before > 0 && depth == 0 {
            kept.push_str("\tret;\n}\n");
        } else if before == 0 || [".shared", ".local"].contains(&word) {
            kept.extend([code, "\n"]);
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
    fn only_declarations_are_kept() {
        let ptx = "// note\n\n.entry f()\n{\n\t.reg .b32 r;\n\t.shared .b8 s[4];\n\t{ // call\n\
                   \tcall g;\n\t}\n}\n\t.file\t1 \"a.cu\"\n";
        assert_eq!(
            declarations(ptx),
            ".entry f()\n{\n\t.shared .b8 s[4];\n\tret;\n}\n"
        );
    }
}
