//! Swaps the bash tool's collector for ours. Theirs is kept, stopped, under another name.

use std::net::Ipv4Addr;

use super::container::Container;
use super::engine::Existing;
use super::services::{COLLECTOR, INGEST_PORT, UI_PORT};
use super::{Docker, services};
use crate::error::{Error, Result};
use crate::files;

const SET_ASIDE: &str = "swarm-otel.bash";

/// Both carry the deployment's owner label, but only ours lists its ports in one.
fn is_the_bash_tools(found: &Existing) -> bool {
    found.published.is_empty()
}

impl Docker<'_> {
    /// Whether the collector is still the one that `adopt` put in place, which needs no token.
    pub(crate) async fn is_adopting(&self) -> Result<bool> {
        let found = self.engine.containers().await?;
        Ok(found.iter().any(|found| found.is_ours && found.name == SET_ASIDE))
    }

    pub(crate) async fn adopt_collector(&self, metrics_port: u16) -> Result<()> {
        self.check_collector_settings()?;
        let theirs = self.their_collector().await?.ok_or(Error::NothingToAdopt)?;
        let image = self.ensure_images(&services::host_roots_pem()).await?.service;
        let ours = self.collector_in_place_of(&image, metrics_port, &theirs)?;
        if theirs.name == COLLECTOR {
            // Left from an earlier adoption, which the bash tool's `up` has since undone.
            self.remove_where(|found| found.name == SET_ASIDE).await?;
            self.engine.stop_and_rename(COLLECTOR, SET_ASIDE).await?;
        }
        self.remove_where(|found| found.name == COLLECTOR).await?;
        let start = async {
            self.ensure(&ours).await?;
            self.engine.wait(COLLECTOR, async || self.collector_answers().await).await
        };
        let started = start.await;
        if started.is_err() {
            self.return_collector().await?;
        }
        started
    }

    pub(crate) async fn return_collector(&self) -> Result<()> {
        let theirs = self.their_collector().await?.ok_or(Error::NothingToAdopt)?;
        if theirs.name == SET_ASIDE {
            self.remove_where(|found| found.name == COLLECTOR).await?;
            self.engine.stop_and_rename(SET_ASIDE, COLLECTOR).await?;
        }
        self.engine.api.start_container(COLLECTOR, None).await?;
        [self.collector_settings_file(), self.roots_file()]
            .iter()
            .try_for_each(|it| files::remove(it))
    }

    /// The bash tool's collector: the one in service, or else the one that was set aside.
    async fn their_collector(&self) -> Result<Option<Existing>> {
        let mut found = self.engine.containers().await?;
        found.retain(|found| [COLLECTOR, SET_ASIDE].contains(&found.name.as_str()));
        if let Some(foreign) = found.iter().find(|found| !found.is_ours) {
            return Err(Error::ForeignCollector(foreign.name.clone()));
        }
        Ok(found.into_iter().filter(is_the_bash_tools).min_by_key(|it| it.name == SET_ASIDE))
    }

    fn collector_in_place_of(
        &self,
        image: &str,
        metrics_port: u16,
        theirs: &Existing,
    ) -> Result<Container> {
        // In a virtual machine, the bridge is no address of the host's.
        let spans = if self.engine.is_virtual {
            Ipv4Addr::LOCALHOST
        } else {
            self.setup.settings.bridge_ip
        };
        let [_, ui] = self.collector_addresses();
        let published = vec![
            (INGEST_PORT, (spans, self.setup.settings.otlp_port).into()),
            (UI_PORT, ui),
            (UI_PORT, (Ipv4Addr::LOCALHOST, metrics_port).into()),
        ];
        let spans = ["--http=off".into(), format!("--unverified-http=0.0.0.0:{INGEST_PORT}")];
        Ok(Container {
            name: COLLECTOR.into(),
            published,
            // The bash tool replaces a collector that does not have the fingerprint it expects.
            borrowed_fingerprint: theirs.fingerprint.clone(),
            ..self.collector_listening(image, spans.into())?
        })
    }
}
