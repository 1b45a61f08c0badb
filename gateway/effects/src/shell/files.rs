//! Reads and changes the contents of the files that the command writes.

use std::rc::Rc;

use super::Shell;
use crate::budget::STEP;
use crate::error::{Done, Error};
use crate::paths::{self, ResolvedPath};
use crate::programs::{self, CopyKind, Host};
use crate::text::{Provenance, Text};
use crate::written::FileVersion;

/// A file's content. It is unknown where the command has not written it.
pub fn read(shell: &mut Shell, path: &Text) -> Result<Text, Error> {
    let mut content = Text::default().unknown_derivative();
    let places = intended_places(shell, path);
    let [place] = places.as_slice() else { return Ok(content) };
    if !shell.written.is_empty() {
        let versions = shell.written.versions(&place.path);
        shell.spend(versions.iter().map(|version| STEP + version.text.text.len()).sum())?;
        match versions.as_slice() {
            [only] if only.original.is_none() => content = only.text.clone(),
            _ => versions.iter().filter(|version| !version.text.text.is_empty()).for_each(|version| {
                content.push_str("\n");
                content.push(&version.text);
            }),
        }
    }
    content.provenance = Some(Rc::new(Provenance::File(place.into())));
    Ok(content)
}

pub fn save(shell: &mut Shell, places: &[ResolvedPath], content: &Text, appends: bool) -> Done {
    if shell.recorder.location.remote.is_some() {
        return Ok(());
    }
    let is_from_stored_script = shell.is_in_stored_script();
    let versions = match content.file().filter(|_| content.literal().is_none()) {
        Some(source) => versions_of(shell, source),
        None => vec![FileVersion { original: None, text: content.clone(), is_from_stored_script }],
    };
    for place in places {
        shell
            .spend(versions.iter().map(|version| STEP + version.text.text.len() + version.text.sources.len()).sum())?;
        if appends {
            versions.iter().for_each(|version| shell.written.append(&place.path, version));
        } else {
            shell.written.replace(&place.path, versions.clone(), shell.streams.conditions == 0);
        }
    }
    Ok(())
}

pub fn copy(shell: &mut Shell, source: &Text, destination: &Text, kind: CopyKind) -> Done {
    if shell.recorder.location.remote.is_some() || source.glob || source.selection().is_some() {
        return Ok(());
    }
    let places = shell.locate(destination);
    if kind == CopyKind::Copy {
        let content = match programs::streamed_script(shell, source) {
            Some(content) => content,
            None => read(shell, source)?,
        };
        return save(shell, &places, &content, false);
    }
    for place in &places {
        shell.spend(STEP + place.path.len() + source.text.len())?;
        let target = match kind {
            CopyKind::SymbolicLink => Some(source.to_path(paths::parent(&place.path))),
            _ => intended_places(shell, source).pop().map(|target| target.path),
        };
        if let Some(target) = target.filter(|target| *target != place.path) {
            shell.written.link(&place.path, target);
        }
    }
    Ok(())
}

fn versions_of(shell: &Shell, path: &Text) -> Vec<FileVersion> {
    intended_places(shell, path).iter().flat_map(|place| shell.written.versions(&place.path)).collect()
}

/// What `path` names in the sandbox if no `cd` has failed.
fn intended_places(shell: &Shell, path: &Text) -> Vec<ResolvedPath> {
    let mut places = shell.locate(path);
    places.retain(|place| !place.is_fallback && shell.recorder.location.remote.is_none());
    places
}
