//! The settings that name an instance's files.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names {
    pub dbfilename: String,
    pub appenddirname: String,
    pub appendfilename: String,
}
