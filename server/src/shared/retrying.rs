//! A collector may compact or purge a file away after a view has listed it, and before the view
//! fetches it. The work that needed the file is then done again, on a newer listing.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use swarm_bucket::Bucket;
use swarm_collector::MAX_REQUEST_BYTES;

use super::Sharing;
use crate::node::Node;

/// How often a file may turn out to be replaced before that is an error.
const ATTEMPTS: usize = 8;

/// Repeats work for as long as it fails because a file is gone. `work` is told whether it is a repeat.
pub(super) async fn while_files_go<T, E, F: Future<Output = Result<T, E>>>(
    bucket: &Bucket,
    work: impl Fn(bool) -> F,
) -> Result<T, E> {
    let mut attempt = 1;
    loop {
        let missed = bucket.files_missed();
        match work(attempt > 1).await {
            Err(_) if bucket.files_missed() != missed && attempt < ATTEMPTS => attempt += 1,
            outcome => return outcome,
        }
    }
}

/// In a view, makes these routes answer again where a file was gone.
pub(crate) fn retrying(routes: Router, node: &Node) -> Router {
    let Sharing::Viewing(viewing) = &node.sharing else { return routes };
    routes.layer(middleware::from_fn_with_state((node.clone(), viewing.bucket.clone()), answer))
}

async fn answer(
    State((node, bucket)): State<(Node, Bucket)>,
    request: Request,
    next: Next,
) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, MAX_REQUEST_BYTES).await else {
        return StatusCode::PAYLOAD_TOO_LARGE.into_response();
    };
    let attempt = |is_repeat| {
        let request = Request::from_parts(head.clone(), Body::from(body.clone()));
        let (node, next) = (node.clone(), next.clone());
        async move {
            if is_repeat {
                // If this fails, so does the read, and that says why in the route's own form.
                let _ = node.exchange().await;
            }
            let response = next.run(request).await;
            match response.status() {
                StatusCode::SERVICE_UNAVAILABLE => Err(response),
                _ => Ok(response),
            }
        }
    };
    let (Ok(response) | Err(response)) = while_files_go(&bucket, attempt).await;
    response
}
