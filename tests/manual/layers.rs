//! Imports point one way.

use crate::{files, identifier, in_project, read};

#[test]
fn a_module_imports_only_from_the_layers_below_it() {
    let lib = read(&in_project("src/lib.rs"));
    let module = |line| str::split_once(line, "mod ").map(|(_, name)| identifier(name));
    let layers: Vec<Vec<&str>> = lib
        .split("\n\n")
        .map(|group| {
            group
                .lines()
                .filter(|line| !line.starts_with("//"))
                .filter_map(module)
                .collect()
        })
        .collect();
    let depth = |name: &str| layers.iter().position(|layer| layer.contains(&name));

    let mut imports = 0;
    for &name in layers.iter().flatten() {
        for file in [
            files(&format!("src/{name}.rs")),
            files(&format!("src/{name}/**/*.rs")),
        ]
        .concat()
        {
            if file
                .strip_prefix(in_project("src"))
                .unwrap()
                .to_string_lossy()
                .contains("tests")
            {
                continue;
            }
            let source = read(&file);
            let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
            for line in code
                .lines()
                .filter(|line| !line.trim_start().starts_with("//"))
            {
                for other in line.split("crate::").skip(1).map(identifier) {
                    let is_below =
                        other == name || depth(other).is_none() || depth(other) > depth(name);
                    assert!(is_below, "{} imports {other}", file.display());
                    imports += 1;
                }
            }
        }
    }
    assert!(imports > 100);
}
