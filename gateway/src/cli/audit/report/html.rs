//! Markup in which nothing but markup can go unescaped.

use std::fmt;

use crate::cli::text::printable_lines;

#[derive(Default)]
pub struct Html(pub String);

/// Fills each `{}` of a literal with a value, which is escaped unless it is itself [`Html`].
macro_rules! html {
    ($markup:literal $(, $value:expr)* $(,)?) => {
        $crate::cli::audit::report::html::Html(format!(concat!($markup) $(, $crate::cli::audit::report::html::Content::markup(&$value))*))
    };
}
pub(super) use html;

pub trait Content {
    fn markup(&self) -> String;
}

impl Content for Html {
    fn markup(&self) -> String {
        self.0.clone()
    }
}

impl<T: fmt::Display> Content for T {
    fn markup(&self) -> String {
        let text = printable_lines(&self.to_string()).replace('&', "&amp;");
        text.replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}
