//! Which credentials sign a bucket's requests. The choice asks nobody, and never changes later.

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};

use super::settings::{ACCESS_KEY, KEY_STORES, SECRET_KEY, SESSION_TOKEN, Settings};
use crate::store::root::Unusable;

const PROVIDERS: &str = "aws.credentials.provider";

/// Where the classes of Hadoop and of AWS's two SDKs are.
const PACKAGES: [&str; 3] = ["org.apache.hadoop.fs.s3a.", "com.amazonaws.auth.", "software.amazon.awssdk."];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Keys,
    Variables,
    WebIdentity,
    Container,
    Instance,
    Anonymous,
}

/// Not `Debug`, for its secrets.
pub(super) struct Credentials {
    pub source: Source,
    options: Vec<(AmazonS3ConfigKey, String)>,
}

impl Credentials {
    /// The first source that has any. Unless it is named, the instance's role is only one if `may_ask_instance`.
    pub(super) fn choose(settings: &Settings, may_ask_instance: bool) -> Result<Self, Unusable> {
        use Source::*;
        let sources = match settings.get(PROVIDERS) {
            Some(classes) => {
                let classes = classes.split(',').map(str::trim).filter(|class| !class.is_empty());
                classes.map(sources_of).collect::<Result<Vec<_>, _>>()?.concat()
            }
            None => [Keys, Variables, WebIdentity, Container]
                .into_iter()
                .chain(may_ask_instance.then_some(Instance))
                .collect(),
        };
        for source in sources {
            if let Some(options) = source.options(settings)? {
                source.check_precedence(settings)?;
                return Ok(Self { source, options });
            }
        }
        Instance.check_precedence(settings)?;
        let among = settings.get(PROVIDERS).map(|_| format!(", with a fs.s3a.{PROVIDERS} that reads them"));
        Err(Unusable::OnThisHost(format!(
            "there are no credentials for S3; set fs.s3a.access.key and fs.s3a.secret.key, or AWS_ACCESS_KEY_ID and \
             AWS_SECRET_ACCESS_KEY{}",
            among.unwrap_or_default()
        )))
    }

    pub(super) fn apply(&self, builder: AmazonS3Builder) -> AmazonS3Builder {
        self.options.iter().fold(builder, |builder, (key, value)| builder.with_config(*key, value))
    }
}

fn sources_of(class: &str) -> Result<&'static [Source], String> {
    use Source::*;
    let is_known = PACKAGES.iter().any(|package| class.starts_with(package));
    Ok(match class.rsplit('.').next().filter(|_| is_known).unwrap_or_default() {
        "SimpleAWSCredentialsProvider"
        | "TemporaryAWSCredentialsProvider"
        | "BasicAWSCredentialsProvider" => &[Keys],
        "EnvironmentVariableCredentialsProvider" => &[Variables],
        "WebIdentityTokenCredentialsProvider" | "WebIdentityTokenFileCredentialsProvider" => &[WebIdentity],
        "ContainerCredentialsProvider" => &[Container],
        "InstanceProfileCredentialsProvider" | "SharedInstanceProfileCredentialsProvider" => &[Instance],
        "IAMInstanceCredentialsProvider" | "EC2ContainerCredentialsProviderWrapper" => &[Container, Instance],
        "DefaultAWSCredentialsProviderChain" | "DefaultCredentialsProvider" => {
            &[Variables, WebIdentity, Container, Instance]
        }
        "AnonymousAWSCredentialsProvider" | "AnonymousCredentialsProvider" => &[Anonymous],
        _ => return Err(format!("fs.s3a.{PROVIDERS} has {class}, which cannot be honoured; see docs/s3.md")),
    })
}

impl Source {
    /// What the client needs for it, if it has credentials.
    fn options(self, settings: &Settings) -> Result<Option<Vec<(AmazonS3ConfigKey, String)>>, String> {
        use AmazonS3ConfigKey::*;
        let key = |name: &str| (format!("fs.s3a.{name}"), settings.get(name));
        let variable = |name: &str| (name.to_owned(), settings.variable(name));
        let either =
            |name, former| (String::from(name), settings.variable(name).or(settings.variable(former)));
        // What must come together, and what may come with it.
        let (needed, extra) = match self {
            Self::Keys => (
                vec![(AccessKeyId, key(ACCESS_KEY)), (SecretAccessKey, key(SECRET_KEY))],
                Some((Token, key(SESSION_TOKEN))),
            ),
            Self::Variables => (
                vec![
                    (AccessKeyId, either("AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY")),
                    (SecretAccessKey, either("AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY")),
                ],
                Some((Token, variable("AWS_SESSION_TOKEN"))),
            ),
            Self::WebIdentity => (
                vec![
                    (WebIdentityTokenFile, variable("AWS_WEB_IDENTITY_TOKEN_FILE")),
                    (RoleArn, variable("AWS_ROLE_ARN")),
                ],
                Some((RoleSessionName, variable("AWS_ROLE_SESSION_NAME"))),
            ),
            Self::Container => match variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") {
                relative @ (_, Some(_)) => (vec![(ContainerCredentialsRelativeUri, relative)], None),
                _ => (
                    vec![
                        (ContainerCredentialsFullUri, variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")),
                        (ContainerAuthorizationTokenFile, variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")),
                    ],
                    None,
                ),
            },
            Self::Instance => {
                let is_off = settings
                    .variable("AWS_EC2_METADATA_DISABLED")
                    .is_some_and(|on| on.eq_ignore_ascii_case("true"));
                let address = settings.variable("AWS_EC2_METADATA_SERVICE_ENDPOINT");
                let option =
                    address.map(|address| (MetadataEndpoint, address.trim_end_matches('/').to_owned()));
                return Ok((!is_off).then(|| Vec::from_iter(option)));
            }
            Self::Anonymous => return Ok(Some(vec![(SkipSignature, "true".into())])),
        };
        let lacking =
            needed.iter().find(|(_, (_, value))| value.is_none()).map(|(_, (name, _))| name.clone());
        let had = needed.iter().find(|(_, (_, value))| value.is_some()).map(|(_, (name, _))| name.clone());
        match (had, lacking) {
            (None, _) => Ok(None),
            (Some(had), Some(lacking)) => Err(format!("{had} needs {lacking} too")),
            (Some(_), None) => {
                let options = needed.into_iter().chain(extra);
                Ok(Some(
                    options.filter_map(|(option, (_, value))| Some((option, value?.to_owned()))).collect(),
                ))
            }
        }
    }

    /// Refuses a place that we cannot read, if Hadoop would have taken other credentials from there.
    fn check_precedence(self, settings: &Settings) -> Result<(), String> {
        let profile = ["AWS_PROFILE", "AWS_SHARED_CREDENTIALS_FILE"];
        let profile = profile.into_iter().find(|name| settings.variable(name).is_some());
        let is_chosen = settings.get(PROVIDERS).is_some_and(|classes| {
            !["SimpleAWS", "TemporaryAWS", ".Default"].iter().any(|reads_files| classes.contains(reads_files))
        });
        let unread = match self {
            Self::Keys => None,
            _ if is_chosen => None,
            _ if settings.get(KEY_STORES).is_some() => Some(KEY_STORES),
            Self::Container | Self::Instance => profile,
            _ => None,
        };
        unread.map_or(Ok(()), |name| {
            Err(format!(
                "{name} may hold the credentials for S3, and cannot be read; set fs.s3a.access.key and \
                 fs.s3a.secret.key, or name their source in fs.s3a.{PROVIDERS}"
            ))
        })
    }

    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Keys => "its access key",
            Self::Variables => "AWS_ACCESS_KEY_ID",
            Self::WebIdentity => "the role in AWS_ROLE_ARN",
            Self::Container => "the container's role",
            Self::Instance => "the instance's role",
            Self::Anonymous => "no credentials",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VARIABLES: &str = "AWS_ACCESS_KEY_ID=c AWS_SECRET_ACCESS_KEY=d";
    const HADOOP: &str = "aws.credentials.provider=org.apache.hadoop.fs.s3a.";

    fn choose(words: &str, may_ask_instance: bool) -> Result<(Source, String), String> {
        let chosen = Credentials::choose(&Settings::of(words), may_ask_instance);
        let chosen = chosen.map_err(|cause| cause.to_string())?;
        Ok((chosen.source, chosen.options.into_iter().map(|(_, value)| value).collect()))
    }

    #[test]
    fn the_first_source_that_has_credentials_is_chosen() {
        for (words, source, values) in [
            (&*format!("access.key=a secret.key=b AWS_SESSION_TOKEN=t {VARIABLES}"), Source::Keys, "ab"),
            (&format!("{VARIABLES} AWS_SESSION_TOKEN=t AWS_PROFILE=p"), Source::Variables, "cdt"),
            ("AWS_ROLE_ARN=r AWS_WEB_IDENTITY_TOKEN_FILE=f", Source::WebIdentity, "fr"),
            ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=/u", Source::Container, "/u"),
            ("", Source::Instance, ""),
            (
                &format!("{HADOOP}auth.IAMInstanceCredentialsProvider {VARIABLES} {KEY_STORES}=j"),
                Source::Instance,
                "",
            ),
            (&format!("{HADOOP}AnonymousAWSCredentialsProvider {VARIABLES}"), Source::Anonymous, "true"),
            (&format!("access.key=a secret.key=b {KEY_STORES}=j"), Source::Keys, "ab"),
        ] {
            assert_eq!(choose(words, true), Ok((source, values.to_owned())), "{words}");
        }
    }

    #[test]
    fn nothing_else_signs_in_place_of_what_was_asked_for() {
        for (words, cause) in [
            (&*format!("access.key=a {VARIABLES}"), "needs fs.s3a.secret.key too"),
            ("AWS_ROLE_ARN=r", "needs AWS_WEB_IDENTITY_TOKEN_FILE too"),
            ("AWS_PROFILE=p", "AWS_PROFILE may hold"),
            (&format!("{KEY_STORES}=jceks://a {VARIABLES}"), "provider.path may hold"),
            (&format!("{HADOOP}SimpleAWSCredentialsProvider {VARIABLES}"), "no credentials"),
            (&format!("{HADOOP}auth.AssumedRoleCredentialProvider"), "cannot be honoured"),
            ("aws.credentials.provider=com.example.SimpleAWSCredentialsProvider", "cannot be honoured"),
            ("AWS_EC2_METADATA_DISABLED=true", "no credentials"),
        ] {
            assert!(choose(words, true).is_err_and(|message| message.contains(cause)), "{words}");
        }
        assert!(choose("", false).is_err_and(|message| message.contains("no credentials")));
    }
}
