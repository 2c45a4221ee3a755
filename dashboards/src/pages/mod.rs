//! One file or folder for each page, with its panels.

pub mod findings;
pub mod handoffs;
pub mod sql;
pub mod team;
pub mod tree;
pub mod trees;
