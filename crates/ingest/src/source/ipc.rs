//! Reads Arrow IPC, a stream or a file, as chunks of typed columns.

use std::io::BufReader;

use arrow::array::RecordBatchReader;
use arrow::ipc::reader::{FileReader, StreamReader};

use super::typed::{plain_columns, to_plain};
use super::{CHUNK_BYTES, CHUNK_ROWS, Chunk, Input, SourceColumn, ipc_frames};
use crate::Result;

pub(super) fn columns(input: &Input) -> Result<Vec<SourceColumn>> {
    let (file, is_stream) = (input.open()?, !is_file(input)?);
    input.guarded(|| ipc_frames::check(file, is_stream))?;
    Ok(plain_columns(&open(input)?.schema()))
}

pub(super) fn read(
    input: &Input,
    file_bytes: u64,
    visit: &mut dyn FnMut(Chunk) -> Result<()>,
) -> Result<()> {
    let (mut reader, mut rows, mut bytes) = (open(input)?, 0, 0);
    while let Some(batch) = input.guarded(|| reader.next().transpose())? {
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
    let (is_file, file) = (is_file(input)?, BufReader::new(input.open()?));
    input.guarded(|| match is_file {
        true => FileReader::try_new(file, None).map(|reader| Box::new(reader) as _),
        false => StreamReader::try_new(file, None).map(|reader| Box::new(reader) as _),
    })
}

fn is_file(input: &Input) -> Result<bool> {
    Ok(input.magic()?.starts_with(b"ARROW1"))
}
