//! Sessions and their sandboxes.
