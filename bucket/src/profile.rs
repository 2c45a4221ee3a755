//! The settings of the profile that `AWS_PROFILE` names, from the AWS command line's two files.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{env, fs};

/// A profile's settings by their names in lower case, such as `aws_access_key_id` and `region`.
pub(crate) type Profile = BTreeMap<String, String>;

/// Empty, if no profile is named or the files lack it.
pub(crate) fn named_by_environment() -> Profile {
    let Ok(name) = env::var("AWS_PROFILE") else { return Profile::new() };
    let read = |variable, usual: &str| {
        let usual = || Some(env::home_dir()?.join(".aws").join(usual));
        let path = env::var_os(variable).map(PathBuf::from).or_else(usual);
        section(&path.and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default(), &name)
    };
    let mut profile = read("AWS_CONFIG_FILE", "config");
    profile.extend(read("AWS_SHARED_CREDENTIALS_FILE", "credentials"));
    profile
}

/// The settings under `[NAME]` or `[profile NAME]`.
fn section(file: &str, name: &str) -> Profile {
    let (mut settings, mut is_inside) = (Profile::new(), false);
    let lines = file.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
    for line in lines.filter(|line| !line.starts_with(['#', ';'])) {
        if let Some((heading, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            is_inside = heading.trim().trim_start_matches("profile ").trim() == name;
        } else if is_inside && let Some((key, value)) = line.split_once('=') {
            settings.insert(key.trim().to_lowercase(), value.trim().to_owned());
        }
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_is_read_however_its_file_was_saved() {
        let expected = Profile::from([("aws_secret_access_key".into(), "a=b".into())]);
        for file in [
            "[default]\nregion=x\n[work]\naws_secret_access_key=a=b\n[workshop]\nregion=y",
            "\u{feff}[profile work] # ours\r\n\r\n; region = x\r\nAWS_SECRET_ACCESS_KEY = a=b \r\n",
            "[ work ]\raws_secret_access_key\t=\ta=b",
        ] {
            assert_eq!(section(file, "work"), expected, "{file:?}");
        }
    }
}
