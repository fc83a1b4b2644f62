//! A scratch folder with a store in it, driven through the real binary.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Output};

use cellcube::arrow::array::{ArrayRef, RecordBatch};
use parquet::arrow::ArrowWriter;
use tempfile::TempDir;

pub struct Workspace(TempDir);

impl Workspace {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn parquet<'a>(
        &self,
        name: &str,
        columns: impl IntoIterator<Item = (&'a str, ArrayRef)>,
    ) -> &Self {
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let file = File::create(self.path(name)).unwrap();
        let mut writer = ArrowWriter::try_new(file, batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
        self
    }

    /// Words are split at spaces, but for those between double quotes.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cellcube"));
        for (index, part) in line.split('"').enumerate() {
            if index % 2 == 1 {
                command.arg(part)
            } else {
                command.args(part.split_whitespace())
            };
        }
        command.current_dir(self.0.path());
        command
    }

    /// Gives standard output and standard error.
    #[track_caller]
    pub fn run(&self, line: &str) -> (String, String) {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert!(status.success(), "`{line}` failed: {stderr}");
        (String::from_utf8(stdout).unwrap(), stderr)
    }

    /// Loads `contents` as `in.csv` into the table `t`, and gives the counts that are printed.
    #[track_caller]
    pub fn load(&self, contents: &str, flags: &str) -> String {
        let (report, _) = self.file("in.csv", contents).run(&format!("load t in.csv {flags}"));
        report["t: ".len()..report.find(';').unwrap()].to_owned()
    }

    /// The rows as CSV, without the header, and with ` / ` between them.
    #[track_caller]
    pub fn rows(&self, query: &str) -> String {
        self.csv_rows(&format!("sql --format csv \"{query}\""))
    }

    #[track_caller]
    pub fn rows_at(&self, query: &str, at: &str) -> String {
        self.csv_rows(&format!("sql --format csv --at {at} \"{query}\""))
    }

    #[track_caller]
    fn csv_rows(&self, line: &str) -> String {
        self.run(line).0.lines().skip(1).collect::<Vec<_>>().join(" / ")
    }

    /// Gives what is printed.
    #[track_caller]
    pub fn apply(&self, model: &str) -> String {
        self.file("model.toml", model).run("apply model.toml").0
    }

    /// Expects an orderly failure whose message holds every one of `parts`.
    #[track_caller]
    pub fn fails(&self, line: &str, parts: &[&str]) {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert_eq!((status.code(), &stdout[..]), (Some(1), &b""[..]), "`{line}`: {stderr}");
        for part in parts {
            assert!(stderr.contains(part), "`{line}` should say `{part}`: {stderr}");
        }
    }

    #[track_caller]
    pub fn refuses(&self, contents: impl AsRef<[u8]>, flags: &str, parts: &[&str]) {
        self.file("in.csv", contents).fails(&format!("load t in.csv {flags}"), parts);
    }
}
