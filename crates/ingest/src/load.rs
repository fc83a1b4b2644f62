//! Runs a load from start to commit.

use std::collections::{BTreeMap, HashSet};
use std::sync::mpsc;

use arrow::array::ArrayRef;
use cellcube_cube::write::{Rows, TableWriter, Target, WriteOptions};
use cellcube_cube::{CubeError, Field, Labels, TableSchema, column_name, quoted, table_name};
use cellcube_query::Engine;
use cellcube_store::{Counts, Version};

use crate::delete::conditions;
use crate::error::invalid;
use crate::layout::{Assembler, Feed, ScenarioLabels, Transposer};
use crate::notes::Watch;
use crate::options::Missing;
use crate::plan::{Asked, Plan, check_no_codes};
use crate::source::Input;
use crate::survey::File;
use crate::{LoadError, LoadOptions, Result};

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
}

pub fn load(
    engine: &Engine,
    table: &str,
    inputs: Vec<Input>,
    options: &LoadOptions,
    progress: Progress<'_>,
) -> Result<Report> {
    let table = table_name(table)?;
    check_flags(&inputs, options)?;
    let target = engine.cube().target(&table, options.branch.as_deref())?;
    Load { engine, table, target, options, rewrites: None }.commit(inputs, progress)
}

pub(crate) struct Load<'a> {
    pub engine: &'a Engine,
    pub table: String,
    pub target: Target,
    pub options: &'a LoadOptions,
    /// The version of the stored rows that its own were made from.
    pub rewrites: Option<Version>,
}

impl Load<'_> {
    pub fn commit(self, inputs: Vec<Input>, progress: Progress<'_>) -> Result<Report> {
        let table = self.table.clone();
        let (receipt, notes) = self.write(inputs, progress, |writer| writer.commit())?;
        Ok(Report { table, version: receipt.version.to_string(), counts: receipt.counts, notes })
    }

    /// Gives what `end` makes of the writer once that has every row, and the notes.
    pub fn write<T>(
        self,
        inputs: Vec<Input>,
        progress: Progress<'_>,
        end: impl FnOnce(TableWriter<'_>) -> Result<T, CubeError>,
    ) -> Result<(T, Vec<String>)> {
        let Self { engine, table, target, options, rewrites } = self;
        let cube = engine.cube();
        let paths = inputs.iter().filter_map(Input::path).filter(|_| options.owner.is_none());
        let mut names: Vec<_> = paths.map(|path| path.display().to_string()).collect();
        if names.len() > LOGGED_FILES {
            names.splice(LOGGED_FILES.., [format!("and {} more", names.len() - LOGGED_FILES)]);
        }
        let mut files = inputs
            .into_iter()
            .map(|input| File::open(input, options))
            .collect::<Result<Vec<_>>>()?;
        let meter = Meter { sizes: files.iter().map(|file| file.source.bytes).collect(), progress };

        let asked = Asked::new(options, &files[0])?;
        let stored = |name: &str| {
            let schema = &target.existing.as_ref()?.schema;
            Some(schema.columns[schema.position(name)?].kind)
        };
        for (index, file) in files.iter_mut().enumerate() {
            let kind = |name: &str| asked.kind(name).or(stored(name));
            file.survey(engine, options, kind, &meter.of(Stage::Checking, index))?;
        }
        let plan = Plan::new(&table, &target, &files, asked, options)?;
        let labels = given_labels(options, &plan, &files)?;
        let replace = options.replace.as_ref().map(|text| conditions(engine, text, &plan.schema));
        let write_options = WriteOptions {
            replace: replace.transpose().map_err(|error| invalid!("--replace: {error}"))?,
            missing_is_zero: options.missing == Missing::Zero,
            source: options
                .owner
                .clone()
                .unwrap_or(if rewrites.is_some() { "update" } else { "load" }.to_owned()),
            files: names,
            message: options.message.clone(),
            author: options.author.clone(),
            sole_source: options.owner.is_some(),
            rewrites,
        };

        let all_bytes = meter.sizes.iter().sum();
        if all_bytes > SMALL_BYTES || !write_options.files.is_empty() {
            cube.store().sweep().map_err(CubeError::from)?;
        }
        let mut writer = TableWriter::new(cube, target, plan.schema.clone(), write_options);
        let mut watch = Watch::default();
        let mut read = |write: &mut dyn FnMut(Rows) -> Result<()>| {
            read_rows(&plan, &files, &meter, &mut |mut rows| {
                rows.labels.extend(labels.clone());
                watch.observe(&plan.schema, &rows);
                write(rows)
            })
        };
        if all_bytes <= SMALL_BYTES {
            read(&mut |rows| Ok(writer.write(rows)?))?;
        } else {
            std::thread::scope(|scope| {
                let (sender, receiver) = mpsc::sync_channel(QUEUED_BATCHES);
                scope.spawn(move || {
                    // The writer hangs up only on an error of its own, which is the one reported.
                    let send = &mut |rows| {
                        sender.send(Ok(rows)).map_err(|_| invalid!("the load has stopped"))
                    };
                    let _ = read(send).map_err(|error| sender.send(Err(error)));
                });
                receiver.into_iter().try_for_each(|rows| Ok::<_, LoadError>(writer.write(rows?)?))
            })?;
        }
        progress(Stage::Committing, all_bytes, all_bytes);
        let outcome = end(writer)?;

        let of_files = files.iter().flat_map(|file| &file.source.notes).chain(&plan.notes).cloned();
        Ok((outcome, of_files.chain(watch.notes(&plan.schema)).collect()))
    }
}

/// Reads files as the first load of a table would, and stores nothing. It gives `columns` to `emit`, for
/// as long as that says so. With none, it finds them, and gives their schema and its notes.
pub(crate) fn read_alone(
    inputs: Vec<Input>,
    options: &LoadOptions,
    columns: &[Field],
    emit: &mut dyn FnMut(Vec<ArrayRef>, usize) -> bool,
) -> Result<(Option<TableSchema>, Vec<String>)> {
    let (mut options, mut files) = (options.clone(), Vec::new());
    let wanted = Vec::from_iter(columns.iter().map(|column| column_name(&column.path[0])));
    options.types = wanted
        .iter()
        .zip(columns)
        .map(|(name, own)| (name.clone(), own.kind.to_string()))
        .collect();
    for input in inputs {
        let mut file = File::open(input, &options)?;
        file.gather(&options, &file.layout.used(), &|_| ())?;
        files.push(file);
    }
    let asked = Asked::new(&options, &files[0])?;
    if !columns.is_empty() && files.iter().all(|file| file.rows == 0) {
        return Ok((None, Vec::new()));
    }
    let target = Target { id: Default::default(), existing: None, branch: None };
    let plan = Plan::new("the source", &target, &files, asked, &options)?;
    let meter = Meter { sizes: vec![0; files.len()], progress: &|_, _, _| () };
    if columns.is_empty() {
        let mut watch = Watch::default();
        read_rows(&plan, &files, &meter, &mut |rows| {
            watch.observe(&plan.schema, &rows);
            Ok(())
        })?;
        let of_rows =
            watch.notes(&plan.schema).into_iter().map(|note| note.replace("with --where or ", ""));
        let notes = files.into_iter().flat_map(|file| file.source.notes).chain(of_rows).collect();
        return Ok((Some(plan.schema), notes));
    }
    for (column, file) in
        plan.schema.columns.iter().flat_map(|own| files.iter().map(move |file| (own, file)))
    {
        if wanted.contains(&column.name) {
            check_no_codes(
                column,
                file,
                "apply the model again, or give the column as text in `columns`",
            )?;
        }
    }
    let places = wanted.iter().map(|name| plan.schema.position(name).expect("it was given a type"));
    let places = Vec::from_iter(places);
    read_rows(&plan, &files, &meter, &mut |rows| {
        let columns = places.iter().map(|&place| rows.columns[place].clone()).collect();
        emit(columns, rows.numbers.len())
            .then_some(())
            .ok_or_else(|| invalid!("the reading has stopped"))
    })?;
    Ok((None, Vec::new()))
}

pub(crate) fn check_flags(inputs: &[Input], options: &LoadOptions) -> Result<()> {
    let layouts = [options.scenario.is_some(), !options.wide.is_empty(), options.transpose];
    if layouts.iter().filter(|&&given| given).count() > 1 {
        return Err(invalid!("--scenario, --wide and --transpose are different layouts; give one"));
    }
    if inputs.is_empty() {
        return Err(invalid!("name at least one file to load"));
    }
    let mut seen = HashSet::new();
    match inputs
        .iter()
        .filter_map(Input::path)
        .find(|path| path.canonicalize().is_ok_and(|real| !seen.insert(real)))
    {
        Some(twice) => Err(invalid!("{} is named twice; name each file once", twice.display())),
        None => Ok(()),
    }
}

/// Reads every file, in the order given, as batches of the table's rows.
fn read_rows(
    plan: &Plan,
    files: &[File],
    meter: &Meter<'_>,
    emit: &mut dyn FnMut(Rows) -> Result<()>,
) -> Result<()> {
    let has = |wanted: fn(&Feed) -> bool| plan.feeds(&files[0]).any(wanted);
    let mut assembler = None;
    if has(|feed| matches!(feed, Feed::Long(_))) {
        let mut labels = ScenarioLabels::new(plan)?;
        for (index, file) in files.iter().enumerate() {
            let progress = meter.of(Stage::Checking, index);
            file.chunks(&file.layout.used(), &progress, |chunk| labels.push(plan, file, &chunk))?;
        }
        assembler = Some(Assembler::new(plan, files, labels)?);
    }
    for (index, file) in files.iter().enumerate() {
        let mut transposer =
            has(|feed| *feed == Feed::ItemNames).then(|| Transposer::new(plan, file));
        let labels = plan.wide_labels(file);
        file.chunks(&file.layout.used(), &meter.of(Stage::Loading, index), |chunk| {
            match (&mut assembler, &mut transposer) {
                (Some(assembler), _) => assembler.push(index, &chunk, emit),
                (_, Some(transposer)) => transposer.push(&chunk),
                _ => emit(Rows {
                    columns: plan.convert(file, &chunk)?,
                    labels: labels.clone(),
                    file: file.source.place.clone(),
                    numbers: chunk.numbers,
                }),
            }
        })?;
        transposer.map(|transposer| transposer.finish(emit)).transpose()?;
    }
    assembler.map_or(Ok(()), |assembler| assembler.finish(emit))
}

/// The labels of `--labels`, for each vector that has none from its layout.
fn given_labels(
    options: &LoadOptions,
    plan: &Plan,
    files: &[File],
) -> Result<BTreeMap<usize, Labels>> {
    let (name, text) = match (&options.labels, &options.label_text) {
        (Some(path), _) => {
            let name = path.display().to_string();
            let text = std::fs::read_to_string(path).map_err(LoadError::reading(&name))?;
            (name, text)
        }
        (_, Some(text)) => ("`labels`".to_owned(), text.clone()),
        (None, None) => return Ok(BTreeMap::new()),
    };
    let mut labels: Vec<&str> = text.trim_start_matches('\u{feff}').split(['\n', '\r']).collect();
    labels.retain(|line| !line.trim().is_empty());
    if let [only] = labels[..] {
        labels = only.split([',', ';', '\t', '|']).collect();
    }
    let labels: Labels =
        labels.iter().map(|label| label.trim().trim_matches('"').to_owned()).collect();
    let mut seen = HashSet::new();
    if let Some(twice) = labels.iter().find(|label| !seen.insert(*label)) {
        return Err(invalid!(
            "{name} has the label {} twice; give each scenario its own",
            quoted(twice)
        ));
    }
    if let Some(odd) =
        files.iter().find(|file| plan.wide_labels(file) != plan.wide_labels(&files[0]))
    {
        return Err(invalid!(
            "--labels names scenarios by position, but {} has other columns than the first file, \
             or has them in another order; leave out --labels to match them by title",
            odd.source.place.file
        ));
    }
    let columns = plan.feeds(&files[0]).zip(&plan.schema.columns).enumerate();
    let unlabelled = columns.filter(|(_, (feed, column))| {
        !matches!(feed, Feed::Long(_) | Feed::Items(_)) && column.kind.element().is_some()
    });
    let labelled: BTreeMap<_, _> = unlabelled.map(|(id, _)| (id, labels.clone())).collect();
    if labelled.is_empty() || labels.is_empty() {
        return Err(invalid!(
            "--labels needs a file with one label to a line, and vectors from --vector or --wide; \
             --scenario and --transpose take their labels from the data"
        ));
    }
    Ok(labelled)
}

/// Turns the bytes read of one file into those of all.
struct Meter<'a> {
    sizes: Vec<u64>,
    progress: Progress<'a>,
}

impl Meter<'_> {
    fn of(&self, stage: Stage, file: usize) -> impl Fn(u64) {
        let (before, all) = (self.sizes[..file].iter().sum::<u64>(), self.sizes.iter().sum());
        move |bytes| (self.progress)(stage, before + bytes, all)
    }
}
