//! A library function's error becomes the same message in the script as Lua's own functions would
//! raise.

use mlua::Lua;

/// The name of every chunk of Lua in these libraries.
pub const CHUNK_NAME: &str = "=library";

/// The result of a library function.
pub type Result<T = ()> = std::result::Result<T, LibraryError>;

/// The reason why a library function failed. It is boxed, to keep the frames of recursive functions
/// small.
pub struct LibraryError(Box<ErrorKind>);

enum ErrorKind {
    Message(String),
    /// An argument is bad. Arguments are numbered from 1.
    Argument(usize, String),
    /// Lua gives no position for the errors that its core raises inside a library function.
    WithoutPosition(&'static str),
    Lua(mlua::Error),
}

impl LibraryError {
    pub fn new(message: impl Into<String>) -> Self {
        Self(Box::new(ErrorKind::Message(message.into())))
    }

    pub fn argument(number: usize, problem: impl Into<String>) -> Self {
        Self(Box::new(ErrorKind::Argument(number, problem.into())))
    }

    pub fn without_position(message: &'static str) -> Self {
        Self(Box::new(ErrorKind::WithoutPosition(message)))
    }

    /// Returns the string to raise in the script. A lack of memory or time stays the Lua error that
    /// it was.
    #[cold]
    pub fn into_message(self, lua: &Lua, function: &str) -> mlua::Result<String> {
        let CallSite {
            position,
            name,
            is_method,
        } = CallSite::find(lua, function);
        Ok(match *self.0 {
            ErrorKind::Message(message) => position + &message,
            ErrorKind::Argument(1, problem) if is_method => {
                format!("{position}calling '{name}' on bad self ({problem})")
            }
            ErrorKind::Argument(number, problem) => {
                let number = number.saturating_sub(is_method.into());
                format!("{position}bad argument #{number} to '{name}' ({problem})")
            }
            ErrorKind::WithoutPosition(message) => message.into(),
            ErrorKind::Lua(mlua::Error::StackError) => position + "stack overflow",
            ErrorKind::Lua(error) => return Err(error),
        })
    }
}

impl From<mlua::Error> for LibraryError {
    fn from(error: mlua::Error) -> Self {
        Self(Box::new(ErrorKind::Lua(error)))
    }
}

/// Where, and under what name, the script called the running function.
struct CallSite {
    /// A prefix such as `user_script:1: `. It is empty if the caller is not Lua code, or has left
    /// by a tail call.
    position: String,
    name: String,
    is_method: bool,
}

impl CallSite {
    fn find(lua: &Lua, function: &str) -> Self {
        let mut site = Self {
            position: String::new(),
            name: "?".into(),
            is_method: false,
        };
        let mut visit = |level, frame: &mlua::debug::Debug| {
            let source = frame.source();
            // The first frame is a wrapper, from `binder` or from `time_checks`.
            let is_ours = level == 1 || source.source.as_deref() == Some(CHUNK_NAME);
            if is_ours {
                let names = frame.names();
                site.name = names.name.as_deref().unwrap_or("?").into();
                site.is_method = names.name_what == Some("method");
            } else if source.what == "tail" {
                site.name = function.into();
            } else if let (Some(chunk), Some(line)) = (source.short_src, frame.current_line()) {
                site.position = format!("{chunk}:{line}: ");
            }
            is_ours
        };
        // At most two functions of ours stand between the script and Rust.
        for level in 1..=3 {
            if lua.inspect_stack(level, |frame| visit(level, frame)) != Some(true) {
                break;
            }
        }
        site
    }
}
