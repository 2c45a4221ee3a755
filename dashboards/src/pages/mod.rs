//! One file or folder for each page, with its panels.

pub mod bot;
pub mod changes;
pub mod compare;
pub mod findings;
pub mod handoffs;
pub mod problems;
pub mod sessions;
pub mod sql;
pub mod team;
pub mod tree;
pub mod trees;
