//! Why a command could not be worked out.

use super::MAX_COMMAND;
use sandgate_model::Denial;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A shell would run the lines before the error, so the command cannot be let through.
    #[error("the command does not parse ({0}). Correct its syntax and send it again")]
    Unparsable(String),
    #[error("the command is too complex to check ({0}). Split it up, or write it to a script file and run that")]
    TooComplex(&'static str),
    #[error("the command is longer than the {MAX_COMMAND} bytes that Linux can run. Upload the content as a file")]
    TooLarge,
    #[error("the gateway failed while it checked this request. Write the command another way, and report this fault")]
    Crashed,
}

impl Error {
    pub fn denial(&self) -> Denial {
        let rule = match self {
            Self::Unparsable(_) => "unparsable",
            Self::TooComplex(_) => "too-complex",
            Self::TooLarge => "too-large",
            Self::Crashed => "internal-error",
        };
        Denial::by_gateway(rule, self.to_string())
    }
}
