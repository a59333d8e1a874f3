//! Each C++ name in the porting guide is a doc alias.

use std::fs;
use std::path::Path;

fn sources(folder: &Path) -> String {
    let read = |path: &Path| match path.is_dir() {
        true => sources(path),
        false => fs::read_to_string(path).unwrap(),
    };
    folder
        .read_dir()
        .unwrap()
        .map(|entry| read(&entry.unwrap().path()))
        .collect()
}

#[test]
fn every_cpp_name_in_the_guide_is_an_alias() {
    let sources = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let (_, tables) = include_str!("../docs/porting.md")
        .split_once("\n## ")
        .unwrap();
    let first_cells = tables.lines().filter_map(|line| line.split('|').nth(1));
    let names = Vec::from_iter(first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
    assert!(names.len() > 50);
    for name in names {
        assert!(
            sources.contains(&format!("alias = \"{name}\"")),
            "`{name}` is no alias"
        );
    }
}
