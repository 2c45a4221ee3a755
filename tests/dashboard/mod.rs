//! The pages, the saved queries and the MCP server.

mod browser;
mod mcp;
mod pages;
mod saved;
mod scene;
