//! The web pages and their saved queries.

use axum::Router;
use swarm_query::Reader;

/// The pages. The server lets only the operator reach them.
pub fn routes(reader: Reader) -> Router {
    Router::new().with_state(reader)
}
