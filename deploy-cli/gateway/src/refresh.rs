//! Lets a request wait until the gateway has looked for changes to its files.

use tokio::sync::{mpsc, oneshot};

/// A waiting request. Dropping this lets it go on.
pub type Waiter = oneshot::Sender<()>;

#[derive(Clone)]
pub struct Refresher(mpsc::Sender<Waiter>);

impl Refresher {
    pub fn new(capacity: usize) -> (Self, mpsc::Receiver<Waiter>) {
        let (sender, waiters) = mpsc::channel(capacity);
        (Self(sender), waiters)
    }

    /// Returns once every change that was saved before the call is in force.
    pub async fn refresh(&self) {
        let (waiter, released) = oneshot::channel();
        // Either fails only when there is nothing left to wait for.
        let _ = self.0.send(waiter).await;
        let _ = released.await;
    }
}
