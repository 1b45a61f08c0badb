//! Turns a path, as a command spells it, into the files of the effects.

use super::analysis::{Analysis, Done, STEP};
use super::shell::Place;
use super::text::{self, Selection, Text};
use super::{Access, File, paths};

impl Analysis<'_> {
    pub fn touch(&mut self, path: &Text, access: Access) -> Done {
        self.touch_below(path, access, None)
    }

    /// Records an access to `path`, and to whatever `below` selects inside it.
    pub fn touch_below(&mut self, path: &Text, access: Access, below: Option<&Selection>) -> Done {
        if let Some(found) = path.selection() {
            return found.roots.iter().try_for_each(|root| self.touch_below(root, access, Some(found)));
        }
        if path.text.is_empty() || paths::is_stream(&path.text) {
            return Ok(());
        }
        for place in self.locate(path) {
            self.spend(STEP + place.path.len())?;
            let is_stray = place.stranded && matches!(access, Access::Write | Access::Delete);
            match below {
                _ if is_stray && self.sweeps(path, &place, below) => self.touch_something_in(&place, access),
                Some(below) if below.partial && below.includes.is_empty() => {
                    self.add_file(Place { path: paths::resolve(&place.path, paths::UNKNOWN), ..place }, access, None)
                }
                _ => self.add_file(place, access, below),
            }?;
        }
        Ok(())
    }

    /// Whether a change takes whatever it finds, as `rm -rf *` does, or has strayed out of the workspace.
    /// Then it is about the folder that a `cd` was to enter, and no file of another is certainly among its own.
    fn sweeps(&self, path: &Text, place: &Place, below: Option<&Selection>) -> bool {
        let mut spelled = below.into_iter().flat_map(|below| &below.includes).chain([&path.text]);
        (place.glob || below.is_some())
            && !(spelled.any(|text| text.contains(char::is_alphanumeric))
                && paths::holds(self.site.workspace, &place.path))
    }

    fn touch_something_in(&mut self, place: &Place, access: Access) -> Done {
        let folder: String = place.path.split_inclusive('/').take_while(|name| !text::has_glob(name)).collect();
        self.add_file(Place::new(paths::resolve(&folder, paths::UNKNOWN)), access, None)
    }

    fn add_file(&mut self, place: Place, access: Access, below: Option<&Selection>) -> Done {
        let path = if place.path.contains(paths::UNKNOWN) { paths::shown(&place.path) } else { place.path };
        let mut file = File { pattern: place.glob, ..File::new(path, access) };
        if let Some(below) = below {
            let patterns = below.includes.iter().chain(&below.excludes).chain(&below.excluded_folders);
            self.spend(patterns.map(|pattern| STEP + pattern.len()).sum())?;
            file.recursive = true;
            file.includes.clone_from(&below.includes);
            file.excludes.clone_from(&below.excludes);
            file.excluded_folders.clone_from(&below.excluded_folders);
        }
        if file.pattern
            && self.shell.globs_match_dots
            && let Some((folder, name)) = file.path.rsplit_once("/*")
        {
            self.record_file(File { path: format!("{folder}/.*{name}"), ..file.clone() });
        }
        self.record_file(file);
        Ok(())
    }
}
