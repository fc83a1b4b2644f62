//! What the system says of memory, and sizes as people write them.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::LazyLock;

use super::page_bytes;

/// What this process has in memory.
#[derive(Clone, Copy, Debug)]
pub struct Resident {
    pub ram_bytes: usize,
    /// The mapped pages of files, the program's own among them.
    pub file_bytes: usize,
}

impl Resident {
    /// `None` on any system but Linux.
    pub fn now() -> Option<Self> {
        static STATM: LazyLock<Option<File>> =
            LazyLock::new(|| File::open("/proc/self/statm").ok());
        let mut text = [0; 128];
        let length = STATM.as_ref()?.read_at(&mut text, 0).ok()?;
        let mut pages =
            str::from_utf8(&text[..length]).ok()?.split(' ').skip(1).map(str::parse::<usize>);
        let (all, of_files) = (pages.next()?.ok()?, pages.next()?.ok()?);
        Some(Self {
            ram_bytes: all.saturating_sub(of_files) * page_bytes(),
            file_bytes: of_files * page_bytes(),
        })
    }
}

/// The machine's memory, or the least limit of the cgroups that the process is in.
pub(super) fn total_bytes() -> usize {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(&groups, Path::new("/sys/fs/cgroup"))
        .unwrap_or(usize::MAX)
        .min(crate::raw::machine_bytes())
}

fn cgroup_limit(groups: &str, root: &Path) -> Option<usize> {
    let mut limits = Vec::new();
    for line in groups.lines() {
        let (folder, file, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => (root.to_owned(), "memory.max", path),
            [_, "memory", path] => (root.join("memory"), "memory.limit_in_bytes", path),
            _ => continue,
        };
        let read = |group: &Path| {
            fs::read_to_string(folder.join(group).join(file)).ok()?.trim().parse::<usize>().ok()
        };
        limits.extend(Path::new(path.trim_start_matches('/')).ancestors().filter_map(read));
    }
    limits.into_iter().min()
}

/// Reads a size such as `8GiB`, `1.5 GB` or `512m`. A bare letter is the binary unit.
pub fn parse_bytes(typed: &str) -> Result<usize, String> {
    let text = typed.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = unit.chars().next().and_then(|first| "kmgt".find(first));
    let scale = match (power, unit.get(1..)) {
        (Some(power), Some("" | "i" | "ib")) => Some(1024_f64.powi(power as i32 + 1)),
        (Some(power), Some("b")) => Some(1000_f64.powi(power as i32 + 1)),
        _ => matches!(unit, "" | "b").then_some(1.0),
    };
    let bytes = number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale);
    let bytes = bytes.filter(|bytes| (1.0..1e18).contains(bytes));
    bytes
        .map(|bytes| bytes as usize)
        .ok_or_else(|| "write a size such as 8GiB or 512MiB".to_owned())
}

pub fn format_bytes(bytes: usize) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let number = format!("{:.2}", bytes as f64 / (1_u64 << (10 * power)) as f64);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!("{} {unit}", number.trim_end_matches('0').trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_cgroup_above_the_process_counts() {
        let root = tempfile::tempdir().unwrap();
        for (group, limit) in
            [("a", "900\n"), ("a/b", "max\n"), ("c", "5\n"), ("memory/a", "700\n")]
        {
            let file =
                if group.starts_with("memory") { "memory.limit_in_bytes" } else { "memory.max" };
            fs::create_dir_all(root.path().join(group)).unwrap();
            fs::write(root.path().join(group).join(file), limit).unwrap();
        }
        assert_eq!(cgroup_limit("0::/a/b\n", root.path()), Some(900));
        assert_eq!(cgroup_limit("4:memory:/a/b\n3:cpu:/c\n", root.path()), Some(700));
        assert_eq!(cgroup_limit("0::/\n", root.path()), None);
    }

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for (typed, bytes) in [
            ("8GiB", 8 << 30),
            ("1.5 gb", 1_500_000_000),
            ("512m", 512 << 20),
            ("4096", 4096),
            ("2Gi", 2 << 30),
        ] {
            assert_eq!(parse_bytes(typed), Ok(bytes));
        }
        for typed in ["", "GiB", "-1G", "8 gigs", "1,5G", "50%", "9999999T", "8é"] {
            assert!(parse_bytes(typed).is_err(), "{typed}");
        }
        assert_eq!(
            [0, 100, 200 << 20, 3 << 29].map(format_bytes),
            ["0 B", "100 B", "200 MiB", "1.5 GiB"]
        );
    }
}
