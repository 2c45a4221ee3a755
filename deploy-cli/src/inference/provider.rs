//! The endpoints that `swarm key` offers.

use url::Url;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Provider {
    Nvidia,
    OpenAi,
    OpenRouter,
    Ollama,
    Vllm,
}

impl Provider {
    pub const ALL: [Self; 5] =
        [Self::Nvidia, Self::OpenAi, Self::OpenRouter, Self::Ollama, Self::Vllm];

    pub fn name(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia",
            Self::OpenAi => "openai",
            Self::OpenRouter => "openrouter",
            Self::Ollama => "ollama",
            Self::Vllm => "vllm",
        }
    }

    pub fn base_url(self) -> Url {
        let url = match self {
            Self::Nvidia => "https://integrate.api.nvidia.com/v1",
            Self::OpenAi => "https://api.openai.com/v1",
            Self::OpenRouter => "https://openrouter.ai/api/v1",
            Self::Ollama => "http://localhost:11434/v1",
            Self::Vllm => "http://localhost:8000/v1",
        };
        url.parse().expect("each is a URL")
    }

    /// The others have no obvious choice, so the user picks from what they list.
    pub fn usual_model(self) -> Option<&'static str> {
        (self == Self::Nvidia).then_some(NVIDIA_MODEL)
    }

    pub fn needs_key(self) -> bool {
        !matches!(self, Self::Ollama | Self::Vllm)
    }
}

pub(super) const NVIDIA_MODEL: &str = "nvidia/nemotron-3-super-120b-a12b";
