//! The limits on the marks that one policy keeps on a session. Every replica caches each session's marks.

use sandgate_model::PolicyMarks;

use crate::wasm::ModuleError;

const MAX_MARKS: usize = 16;

/// All of a policy's keys and values together.
const MAX_BYTES: usize = 1024;

pub fn check(marks: &PolicyMarks) -> Result<(), ModuleError> {
    if marks.len() > MAX_MARKS {
        return Err(ModuleError::Marks(format!("it returned more than {MAX_MARKS} marks")));
    }
    if marks.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_BYTES {
        return Err(ModuleError::Marks(format!("its marks are larger than {MAX_BYTES} bytes")));
    }
    Ok(())
}
