//! Gets the images ready: builds the bots' if need be, once swarm is known to run in it.

use std::sync::{Arc, Mutex, PoisonError};

use swarm_model::text::one_line;

use super::container::{Container, words};
use super::services::BINARY;
use super::{Docker, image};
use crate::error::{Error, Result};
use crate::files::{self, Readers};
use crate::progress::Progress;

/// How much of a failed build's output is shown.
const SHOWN_LINES: usize = 25;

/// The ids of the images to run.
pub(super) struct ImageIds {
    pub bot: String,
    pub service: String,
}

impl Docker<'_> {
    pub(super) async fn ensure_images(&self, roots_pem: &str) -> Result<ImageIds> {
        files::write(&self.roots_file(), roots_pem, Readers::Owner)?;
        let images = &self.setup.settings.images;
        let name = image::name(images);
        let mut is_binary_checked = false;
        if self.engine.image_id(&name).await?.is_none() {
            let log = self.state.folder.join("image-build.log");
            let step = format!("building {name}, which is done once and takes a few minutes");
            (self.report)(Progress::Step(&step));
            if self.engine.image_id(&images.base_image).await?.is_none() {
                // If this fails, so does the build, which says why.
                let _ = self.engine.pull(&images.base_image).await;
            }
            is_binary_checked = self.check_binary().await?;
            self.build_quietly(roots_pem, &log).await?;
        }
        // The image outlasts swarm's upgrades, so an earlier check was of another binary.
        if !is_binary_checked {
            self.check_binary().await?;
        }
        let id = async |name: &String| {
            self.engine.image_id(name).await?.ok_or_else(|| Error::NoImage(name.clone()))
        };
        let service = images.swarm_image.as_ref().unwrap_or(&name);
        Ok(ImageIds { bot: id(&name).await?, service: id(service).await? })
    }

    /// Runs swarm in the image that will run it, or in that image's base. A binary that was built
    /// on a newer system can need a C library that the image lacks.
    ///
    /// Returns whether it was checked, which it cannot be while Docker has neither image.
    pub(crate) async fn check_binary(&self) -> Result<bool> {
        let Some(image) = self.image_for_trials().await? else { return Ok(false) };
        let command = words([BINARY, "--version"]);
        let mut container = Container { image, command, ..Container::default() };
        self.mount_binary(&mut container)?;
        let failure = self.engine.failure_of(&container).await?;
        failure.map_or(Ok(true), |log| Err(Error::BinaryDoesNotRun(one_line(&log, 400))))
    }

    /// The image that runs swarm's own containers, or until that is built, its base.
    pub(super) async fn image_for_trials(&self) -> Result<Option<String>> {
        let images = &self.setup.settings.images;
        if let Some(own) = &images.swarm_image {
            let id = self.engine.image_id(own).await?;
            return id.map(Some).ok_or_else(|| Error::NoImage(own.clone()));
        }
        match self.engine.image_id(&image::name(images)).await? {
            None => self.engine.image_id(&images.base_image).await,
            built => Ok(built),
        }
    }

    /// The build's output goes to a file. Its end is shown only if the build fails.
    async fn build_quietly(&self, roots_pem: &str, log: &std::path::Path) -> Result<()> {
        let output = Arc::<Mutex<String>>::default();
        let kept = output.clone();
        let keep = move |(Progress::Step(line)
                         | Progress::Detail(line)
                         | Progress::Warning(line)): Progress| {
            kept.lock().unwrap_or_else(PoisonError::into_inner).extend([line, "\n"]);
        };
        let built = image::build(&self.engine, &self.setup.settings.images, roots_pem, &keep).await;
        let output = output.lock().unwrap_or_else(PoisonError::into_inner);
        files::write(log, &*output, Readers::Owner)?;
        if built.is_err() {
            let end = output.lines().skip(output.lines().count().saturating_sub(SHOWN_LINES));
            end.for_each(|line| (self.report)(Progress::Detail(line)));
            (self.report)(Progress::Step(&format!("the whole log is in {}", log.display())));
        }
        built
    }
}
