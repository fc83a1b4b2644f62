//! Lists the files of the page, so that the binary holds them all.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=page");
    let mut entries = Vec::new();
    list(Path::new("page"), &mut entries)?;
    entries.sort();
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("page.rs"), format!("&[{}]", entries.concat()))
}

fn list(folder: &Path, entries: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            list(&path, entries)?;
        } else if ["html", "css", "js", "svg"]
            .iter()
            .any(|own| path.extension() == Some(own.as_ref()))
        {
            let name = path.strip_prefix("page").expect("it is in that folder");
            entries.push(format!(
                "({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))),"
            ));
        }
    }
    Ok(())
}
