//! The codecs and the folder, against a disk in memory that can fill, fail and lose power.

mod disk;
mod folder;
mod values;
