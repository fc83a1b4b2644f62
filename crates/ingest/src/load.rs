//! Runs a load from start to commit.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, mpsc};

use cellcube_cube::write::{Rows, TableWriter, Target, WriteOptions};
use cellcube_cube::{TableSchema, table_name};
use cellcube_query::Engine;
use cellcube_store::{Counts, Version};

use crate::delete::conditions;
use crate::error::invalid;
use crate::notes::Watch;
use crate::options::Missing;
use crate::plan::{Asked, Plan};
use crate::preview::{FirstRows, Preview};
use crate::reading::{Meter, given_labels, read_rows};
use crate::rejects::Rejects;
use crate::source::{Content, Input};
use crate::survey::File;
use crate::{LoadOptions, Result};

/// Batches of rows that may wait between the thread that reads and the one that writes.
const QUEUED_BATCHES: usize = 8;
/// A load of up to this much is not worth a second thread. Nor, unless it is of files, does it clear
/// away dead loads: such bodies come by the thousand.
const SMALL_BYTES: u64 = 256 << 10;
/// A commit keeps the names of this many of its files.
const LOGGED_FILES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Checking,
    Loading,
    Committing,
}

/// Is told the stage, and how many of how many bytes it has read.
pub type Progress<'a> = &'a (dyn Fn(Stage, u64, u64) + Sync);

#[derive(Clone, Debug)]
pub struct Report {
    pub table: String,
    pub version: String,
    pub counts: Counts,
    /// Things that the user should know, though none stopped the load.
    pub notes: Vec<String>,
    /// Of a dry run.
    pub preview: Option<Preview>,
}

pub fn load(
    engine: &Engine,
    table: &str,
    inputs: Vec<Input>,
    options: &LoadOptions,
    progress: Progress<'_>,
) -> Result<Report> {
    Load::new(engine, table, options, Origin::User)?.commit(inputs, progress)
}

#[derive(Clone, PartialEq)]
pub(crate) enum Origin {
    User,
    /// Its rows were made from stored ones, at this version.
    Update(Version),
    Job,
    Folder,
    /// Messages, the latest first. Of two with one key the latest counts, and all may be bad.
    Stream,
}

pub(crate) struct Load<'a> {
    pub engine: &'a Engine,
    pub table: String,
    pub target: Target,
    pub options: &'a LoadOptions,
    pub origin: Origin,
    /// Where bad rows go, if they do not fail the load.
    pub rejects: Option<Arc<Rejects>>,
}

/// A load that has read all of its rows.
pub(crate) struct Written<'a> {
    pub writer: TableWriter<'a>,
    pub files: Vec<File>,
    pub notes: Vec<String>,
    preview: Option<Preview>,
}

impl<'a> Load<'a> {
    pub fn new(
        engine: &'a Engine,
        table: &str,
        options: &'a LoadOptions,
        origin: Origin,
    ) -> Result<Self> {
        let table = table_name(table)?;
        let target = engine.cube().target(&table, options.branch.as_deref())?;
        let rejects = options.rejects.as_ref().map(|_| Arc::default());
        Ok(Self { engine, table, target, options, origin, rejects })
    }

    pub fn commit(self, inputs: Vec<Input>, progress: Progress<'_>) -> Result<Report> {
        let Written { writer, files, notes, preview } = self.write(inputs, progress)?;
        if let (Some(rejects), Some(path)) = (&self.rejects, &self.options.rejects) {
            rejects.write(&files, path)?;
        }
        let receipt = writer.commit()?;
        let (table, version, counts) = (self.table, receipt.version.to_string(), receipt.counts);
        Ok(Report { table, version, counts, notes, preview })
    }

    pub fn write(&self, inputs: Vec<Input>, progress: Progress<'_>) -> Result<Written<'a>> {
        let Self { engine, table, target, options, rejects, .. } = self;
        self.check_flags(&inputs)?;
        let (cube, names) = (engine.cube(), logged_names(&inputs, options));
        let open = |input| File::open(input, options, cube.store().folder(), rejects.clone());
        let mut files = inputs.into_iter().map(open).collect::<Result<Vec<_>>>()?;
        let meter = Meter::new(&files, progress);

        let asked = Asked::new(options, &files)?;
        let stored = target.existing.as_ref().map(|table| &*table.schema);
        let stored_kind = |name: &str| Some(stored?.columns[stored?.position(name)?].kind);
        for (index, file) in files.iter_mut().enumerate() {
            let kind = |name: &str| asked.kind(name).or(stored_kind(name));
            file.survey(engine, options, kind, &meter.of(Stage::Checking, index))?;
        }
        let plan = Plan::new(table, target, &files, asked, options)?;
        let labels = given_labels(options, &plan, &files)?;
        let is_small = meter.all_bytes() <= SMALL_BYTES;
        if !(is_small && names.is_empty() || options.dry_run) {
            cube.store().sweep()?;
        }
        let write_options = self.write_options(&plan.schema, names)?;
        let mut writer = TableWriter::new(cube, target.clone(), plan.schema.clone(), write_options);

        let (mut watch, mut first_rows) =
            (Watch::default(), options.dry_run.then(FirstRows::default));
        let read = |write: &mut dyn FnMut(Rows) -> Result<()>| {
            read_rows(&plan, &files, &meter, &mut |mut rows| {
                rows.labels.extend(labels.clone());
                watch.observe(&plan.schema, &rows);
                first_rows.iter_mut().try_for_each(|first| first.observe(&rows))?;
                write(rows)
            })
        };
        let mut reject = rejects.as_ref().map(|rejects| |error| rejects.add(error));
        hand_over(read, !is_small, |rows| {
            Ok(writer.write(rows, reject.as_mut().map(|own| own as _))?)
        })?;
        progress(Stage::Committing, meter.all_bytes(), meter.all_bytes());

        let of_files = files.iter().flat_map(|file| &file.source.notes).chain(&plan.notes).cloned();
        let mut notes = Vec::from_iter(of_files.chain(watch.notes(&plan.schema)));
        if let Some((rejects, first)) = rejects.as_ref().and_then(|own| Some((own, own.first()?))) {
            if writer.rows() == 0 && self.origin != Origin::Stream {
                return Err(invalid!(
                    "every row is bad, so nothing was loaded; the first is {first}"
                ));
            }
            writer.rejected = rejects.count();
            let loss = "--replace also removes the stored rows whose new ones were rejected";
            notes.extend(options.replace.as_ref().map(|_| loss.to_owned()));
        }
        let known = stored.map_or(0, |schema| schema.columns.len());
        let preview =
            first_rows.map(|rows| rows.preview(&plan.schema, known, &files)).transpose()?;
        Ok(Written { writer, files, notes, preview })
    }

    fn write_options(&self, schema: &TableSchema, files: Vec<String>) -> Result<WriteOptions> {
        let options = self.options;
        let replace = options.replace.as_ref().map(|text| conditions(self.engine, text, schema));
        let (source, rewrites) = match &self.origin {
            Origin::User => ("load", None),
            Origin::Update(version) => ("update", Some(version.clone())),
            Origin::Job => ("job", None),
            Origin::Folder | Origin::Stream => ("feed", None),
        };
        Ok(WriteOptions {
            replace: replace.transpose().map_err(|error| invalid!("--replace: {error}"))?,
            missing_is_zero: options.missing == Missing::Zero,
            source: options.owner.clone().unwrap_or(source.to_owned()),
            files,
            message: options.message.clone(),
            author: options.author.clone(),
            sole_source: options.owner.is_some(),
            rewrites,
            first_wins: self.origin == Origin::Stream,
            dry_run: options.dry_run,
        })
    }

    fn check_flags(&self, inputs: &[Input]) -> Result<()> {
        let options = self.options;
        let layouts = [options.scenario.is_some(), !options.wide.is_empty(), options.transpose];
        if layouts.iter().filter(|&&given| given).count() > 1 {
            return Err(invalid!(
                "--scenario, --wide and --transpose are different layouts; give one"
            ));
        }
        if inputs.is_empty() {
            return Err(invalid!("name at least one file to load"));
        }
        if self.rejects.is_some() && (options.transpose || options.scenario.is_some()) {
            return Err(invalid!(
                "with --scenario or --transpose, leaving out a bad row would change the vectors \
                 of good ones; mend it, or leave its whole key or scenario out with --where"
            ));
        }
        let identity = |path: &Path| path.metadata().ok().map(|about| (about.dev(), about.ino()));
        let (mut seen, rejects) = (HashSet::new(), options.rejects.as_deref().and_then(identity));
        for input in inputs {
            let (Content::Path(path), name) = (&input.content, &input.name) else { continue };
            if path.canonicalize().is_ok_and(|real| !seen.insert(real)) {
                return Err(invalid!("{name} is named twice; name each file once"));
            }
            if rejects.is_some() && identity(path) == rejects {
                return Err(invalid!(
                    "--rejects would write over {name}, which is being loaded; name another file"
                ));
            }
        }
        Ok(())
    }
}

fn logged_names(inputs: &[Input], options: &LoadOptions) -> Vec<String> {
    let paths = inputs.iter().filter_map(|input| input.path.clone());
    let mut names = Vec::from_iter(paths.filter(|_| options.owner.is_none()));
    if names.len() > LOGGED_FILES {
        names.splice(LOGGED_FILES.., [format!("and {} more", names.len() - LOGGED_FILES)]);
    }
    names
}

/// Gives `write` what `read` makes, perhaps on a thread of its own.
fn hand_over(
    read: impl FnOnce(&mut dyn FnMut(Rows) -> Result<()>) -> Result<()> + Send,
    has_thread: bool,
    mut write: impl FnMut(Rows) -> Result<()>,
) -> Result<()> {
    if !has_thread {
        return read(&mut write);
    }
    std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(QUEUED_BATCHES);
        scope.spawn(move || {
            // The writer hangs up only on an error of its own, which is the one reported.
            let send =
                &mut |rows| sender.send(Ok(rows)).map_err(|_| invalid!("the load has stopped"));
            let _ = read(send).map_err(|error| sender.send(Err(error)));
        });
        receiver.into_iter().try_for_each(|rows| write(rows?))
    })
}
