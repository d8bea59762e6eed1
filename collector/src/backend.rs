//! Opens the folder or the bucket that holds the archive. A bucket's settings come from the environment.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};

/// Returns the store, and the archive's prefix within it.
pub fn open(location: &str) -> anyhow::Result<(Arc<dyn ObjectStore>, &str)> {
    // A sidecar tries again by itself, and must hear of a failure before it gives up waiting.
    let retry = RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
    let (scheme, rest) = location.split_once("://").unwrap_or_default();
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let store: Arc<dyn ObjectStore> = match scheme {
        "" => Arc::new(LocalFileSystem::new_with_prefix(location)?.with_fsync(true).with_automatic_cleanup(true)),
        "s3" => Arc::new(check_s3(AmazonS3Builder::from_env())?.with_bucket_name(bucket).with_retry(retry).build()?),
        "gs" => Arc::new(GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).with_retry(retry).build()?),
        "az" => {
            let builder = check_azure(MicrosoftAzureBuilder::from_env())?;
            Arc::new(builder.with_container_name(bucket).with_retry(retry).build()?)
        }
        _ => bail!("begin it with s3://, gs:// or az://"),
    };
    Ok((store, prefix))
}

fn check_s3(builder: AmazonS3Builder) -> anyhow::Result<AmazonS3Builder> {
    let setting = |key| builder.get_config_value(&key);
    let endpoint = setting(AmazonS3ConfigKey::S3Endpoint).or_else(|| setting(AmazonS3ConfigKey::Endpoint));
    if is_off(setting(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp))) {
        require_tls(endpoint, "AWS_ALLOW_HTTP")?;
    }
    Ok(builder)
}

fn check_azure(builder: MicrosoftAzureBuilder) -> anyhow::Result<MicrosoftAzureBuilder> {
    let setting = |key| builder.get_config_value(&key);
    let switches = [AzureConfigKey::Client(ClientConfigKey::AllowHttp), AzureConfigKey::UseEmulator];
    if switches.into_iter().all(|key| is_off(setting(key))) {
        require_tls(setting(AzureConfigKey::Endpoint), "AZURE_ALLOW_HTTP")?;
    }
    Ok(builder)
}

/// Takes the words that `object_store` takes. It refuses a word that is neither on nor off by itself.
fn is_off(switch: Option<String>) -> bool {
    switch.is_none_or(|word| ["0", "false", "off", "no", "n"].contains(&word.to_ascii_lowercase().as_str()))
}

/// Without this check the collector would start, and then fail every request with an error that names no setting.
fn require_tls(endpoint: Option<String>, switch: &str) -> anyhow::Result<()> {
    ensure!(
        !endpoint.is_some_and(|endpoint| endpoint.trim_start().to_ascii_lowercase().starts_with("http://")),
        "its endpoint begins with http://, so captures would travel unencrypted. Use https://, or allow that with \
         {switch}=true in the chart's collector.env"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Why the collector would not start with these variables, if it would not. Nothing is connected to.
    fn objection(variables: &[(&str, &str)]) -> Option<String> {
        let (mut s3, mut azure) = (AmazonS3Builder::new(), MicrosoftAzureBuilder::new());
        for &(name, value) in variables {
            if name.starts_with("AWS_") {
                s3 = s3.with_config(name.to_lowercase().parse().unwrap(), value);
            } else {
                azure = azure.with_config(name.to_lowercase().parse().unwrap(), value);
            }
        }
        check_s3(s3).and(check_azure(azure)).err().map(|error| error.to_string())
    }

    #[test]
    fn an_endpoint_without_tls_is_refused_at_the_start_with_the_setting_that_allows_it() {
        for (endpoint, switch) in [
            ("AWS_ENDPOINT", "AWS_ALLOW_HTTP"),
            ("AWS_ENDPOINT_URL_S3", "AWS_ALLOW_HTTP"),
            ("AZURE_STORAGE_ENDPOINT", "AZURE_ALLOW_HTTP"),
        ] {
            let plain = (endpoint, "HTTP://127.0.0.1:9000");
            for refused in [&[plain][..], &[plain, (switch, "False")]] {
                assert!(objection(refused).unwrap().contains(&format!("{switch}=true")));
            }
            for taken in [&[][..], &[(endpoint, "https://127.0.0.1:9000")], &[plain, (switch, "True")]] {
                assert_eq!(objection(taken), None);
            }
        }
        let emulated = [("AZURE_STORAGE_ENDPOINT", "http://127.0.0.1:9000"), ("AZURE_STORAGE_USE_EMULATOR", "true")];
        assert_eq!(objection(&emulated), None);
    }
}
