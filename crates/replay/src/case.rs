//! Reads a recipe and its files. The case may be a stranger's, so nothing in it is trusted.

use super::code::Code;
use anyhow::{Context, Result, ensure};
use culprit_diagnose::{Lane, Layout};
use culprit_report::recipe::{self, Recipe, Trial};
use culprit_report::{Array, CaseFiles, Stored, words};
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

/// For all the texts of one launch.
const MOST_PTX_BYTES: u64 = 1 << 30;
/// Each takes a process or two. culprit writes at most eight.
const MOST_TRIALS: usize = 64;
/// For the texts of one launch, and for the source files.
const MOST_FILES: usize = 10_000;
/// As in NumPy.
const MOST_AXES: usize = 64;
const PIECE_BYTES: u64 = 8 << 20;

pub struct Case {
    pub folder: PathBuf,
    /// The recipe's file, in the folder.
    pub name: PathBuf,
    pub recipe: Recipe,
    /// Absent for a recipe that this culprit has just made, which names its files by their full paths.
    files: Option<CaseFiles>,
}

impl Case {
    pub fn open(folder: &Path, name: &Path) -> Result<Self> {
        let read = || {
            let files = CaseFiles::new(folder)?;
            let recipe = serde_json::from_slice(&files.read_json(name)?)?;
            check(&recipe)?;
            anyhow::Ok(Self { folder: folder.to_owned(), name: name.to_owned(), recipe, files: Some(files) })
        };
        read().with_context(|| format!("cannot read {}", name.display()))
    }

    pub fn open_own(path: &Path) -> Result<Self> {
        let recipe = serde_json::from_slice(&std::fs::read(path)?)?;
        Ok(Self { folder: ".".into(), name: path.to_owned(), recipe, files: None })
    }

    pub fn is_own(&self) -> bool {
        self.files.is_none()
    }

    /// A recipe names files from its own rank's folder.
    fn file(&self, name: &str) -> Result<File> {
        let Some(files) = &self.files else { return Ok(File::open(name)?) };
        let rank = self.name.ancestors().nth(2).unwrap_or(Path::new(""));
        files.open(rank.join(name)).with_context(|| format!("cannot read {name}"))
    }

    pub fn code(&self, trial: &Trial) -> Result<Code> {
        let mut room = MOST_PTX_BYTES;
        let read = |name: &String| {
            let file = self.file(name)?;
            let bytes = file.metadata()?.len();
            let over = || format!("its PTX is over the limit of {}", words::bytes(MOST_PTX_BYTES));
            room = room.checked_sub(bytes).with_context(over)?;
            Ok(std::io::read_to_string(file.take(bytes))?)
        };
        Code::new(trial.code.iter().map(read).collect::<Result<_>>()?, &trial.symbol)
    }

    /// With the size of its header, which has been read.
    pub(crate) fn open_array(&self, array: &Array) -> Result<(File, u64)> {
        let mut file = self.file(&array.file)?;
        let header = file.metadata()?.len().checked_sub(array.bytes).context("its file is too short")?;
        ensure!(header == npy_header_bytes(&mut file)?, "its file has the wrong size");
        file.seek(SeekFrom::Start(header))?;
        Ok((file, header))
    }

    /// Hands `memory` the bytes that an array was made from, all of which must lie `within` its buffer.
    pub fn restore(&self, array: &Array, within: &Range<u64>, memory: &dyn Memory) -> Result<()> {
        let (mut file, _) = self.open_array(array)?;
        let contains = |span: &Range<u64>| within.start <= span.start && span.end <= within.end;
        let Some(layout) = layout(array)? else {
            let start = recipe::address(&array.address).context("it has no address")?;
            ensure!(contains(&(start..start.saturating_add(array.bytes))), "it lies outside its buffer");
            let mut piece = Vec::new();
            for offset in (0..array.bytes).step_by(PIECE_BYTES as usize) {
                piece.resize((array.bytes - offset).min(PIECE_BYTES) as usize, 0);
                file.read_exact(&mut piece)?;
                memory.write(start + offset, &piece)?;
            }
            return Ok(());
        };
        let span = layout.span().filter(contains).context("it lies outside its buffer")?;
        // Other arrays' elements may lie between this one's.
        let mut bytes = memmap2::MmapMut::map_anon((span.end - span.start) as usize)?;
        memory.read(span.start, &mut bytes)?;
        let (narrow, lanes) = (narrower(layout.stored), layout.lanes.len() as u64);
        let (mut file, mut saved) = (BufReader::new(file), vec![0; layout.stored.saved_as().bytes() as usize]);
        for index in 0..array.bytes / saved.len() as u64 {
            file.read_exact(&mut saved)?;
            let at = layout.lanes[(index % lanes) as usize].locate(index / lanes) - span.start;
            narrow(&saved, &mut bytes[at as usize..][..layout.stored.bytes() as usize]);
        }
        memory.write(span.start, &bytes)
    }
}

pub trait Memory {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()>;
    fn write(&self, address: u64, bytes: &[u8]) -> Result<()>;
}

fn check(recipe: &Recipe) -> Result<()> {
    let texts = recipe.trials.iter().map(|trial| trial.code.len());
    let axes = recipe.buffers.iter().flat_map(|held| &held.arrays).map(|array| array.shape.len());
    for (count, most, what) in [
        (recipe.trials.len(), MOST_TRIALS, "launches"),
        (texts.fold(recipe.sources.len(), usize::max), MOST_FILES, "files"),
        (axes.max().unwrap_or(0), MOST_AXES, "axes in an array"),
    ] {
        ensure!(count <= most, "it is over the limit of {} {what}", words::grouped(most as u64));
    }
    Ok(())
}

fn npy_header_bytes(file: &mut File) -> Result<u64> {
    let mut start = [0; 10];
    file.read_exact(&mut start)?;
    ensure!(start.starts_with(b"\x93NUMPY\x01"), "its file is not as culprit wrote it");
    Ok(start.len() as u64 + u64::from(u16::from_le_bytes([start[8], start[9]])))
}

/// Absent for an array that is a plain copy of its memory.
pub fn layout(array: &Array) -> Result<Option<Layout>> {
    let Some(json) = &array.layout else { return Ok(None) };
    let layout: Layout = serde_json::from_value(json.clone())?;
    let is_possible = |lane: &Lane| lane.axes.len() <= MOST_AXES && lane.axes.iter().all(|(extent, _)| *extent > 0);
    ensure!(layout.lanes.iter().all(is_possible) && !layout.lanes.is_empty(), "its layout is impossible");
    Ok(Some(layout))
}

/// Undoes the widening of a type that NumPy lacks.
fn narrower(stored: Stored) -> impl Fn(&[u8], &mut [u8]) {
    let widened = |byte: u8| {
        let mut saved = [0; 4];
        stored.convert(&[byte], &mut saved);
        (saved.to_vec(), byte)
    };
    let is_narrow = stored.widened_from().is_some() && stored.bytes() == 1;
    let bytes: HashMap<Vec<u8>, u8> = (0..=u8::MAX).filter(|_| is_narrow).map(widened).collect();
    move |saved, into| match is_narrow {
        true => into[0] = bytes.get(saved).copied().unwrap_or(0),
        // The upper half of a `float32` is its `bfloat16`.
        false => into.copy_from_slice(&saved[saved.len() - into.len()..]),
    }
}
