//! Reads Arrow IPC, a stream or a file, as chunks of typed columns.

use std::fmt::Display;
use std::io::BufReader;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::RecordBatchReader;
use arrow::ipc::reader::{FileReader, StreamReader};

use super::typed::{plain_columns, to_plain};
use super::{CHUNK_BYTES, CHUNK_ROWS, Chunk, Input, SourceColumn};
use crate::{LoadError, Result};

pub(super) fn columns(input: &Input) -> Result<Vec<SourceColumn>> {
    Ok(plain_columns(&open(input)?.schema()))
}

pub(super) fn read(
    input: &Input,
    file_bytes: u64,
    visit: &mut dyn FnMut(Chunk) -> Result<()>,
) -> Result<()> {
    let (mut reader, mut rows, mut bytes) = (open(input)?, 0, 0);
    while let Some(batch) = guarded(input, || reader.next().transpose())? {
        let size =
            |column: &arrow::array::ArrayRef| column.to_data().get_slice_memory_size().unwrap_or(0);
        let row_bytes = batch.columns().iter().map(size).sum::<usize>() / batch.num_rows().max(1);
        let chunk_rows = (CHUNK_BYTES / row_bytes.max(1)).clamp(1, CHUNK_ROWS);
        for start in (0..batch.num_rows()).step_by(chunk_rows) {
            let part = batch.slice(start, chunk_rows.min(batch.num_rows() - start));
            let columns = part.columns().iter().map(to_plain).collect::<Result<_>>()?;
            let numbers = (rows + 1..).take(part.num_rows()).collect();
            rows += part.num_rows() as u64;
            bytes += (part.num_rows() * row_bytes) as u64;
            visit(Chunk { columns, numbers, bytes_read: bytes.min(file_bytes) })?;
        }
    }
    Ok(())
}

fn open(input: &Input) -> Result<Box<dyn RecordBatchReader>> {
    let is_file = input.magic()?.starts_with(b"ARROW1");
    let file = BufReader::new(input.open()?);
    guarded(input, || match is_file {
        true => FileReader::try_new(file, None).map(|reader| Box::new(reader) as _),
        false => StreamReader::try_new(file, None).map(|reader| Box::new(reader) as _),
    })
}

/// Arrow's readers panic on some damaged input.
fn guarded<T, E: Display>(input: &Input, read: impl FnOnce() -> Result<T, E>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(|| read().map_err(|error| error.to_string())));
    outcome.unwrap_or_else(|_| Err("it is damaged".to_owned())).map_err(|cause| {
        let name = &input.name;
        LoadError::Invalid(format!(
            "{name} cannot be read as Arrow ({cause}); it may be cut off, so write it again"
        ))
    })
}
