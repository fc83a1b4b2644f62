//! The names of the encodings that a file of text may have.

use cellcube_cube::quoted;
use encoding_rs::Encoding;

/// By its label on the web, or as Python spells that.
pub fn encoding(typed: &str) -> Result<&'static Encoding, String> {
    let plain = typed.to_lowercase().replace("-sig", "");
    let labels = [plain.replace('_', "-"), plain.replace(['_', '-'], ""), plain];
    let known = |label: &String| Encoding::for_label_no_replacement(label.as_bytes());
    labels.iter().find_map(known).ok_or_else(|| {
        format!(
            "{} is no encoding; name one such as utf-8, utf-16, windows-1252, gbk or shift_jis",
            quoted(typed)
        )
    })
}
