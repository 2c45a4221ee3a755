//! The kinds of key, and the places where a credential stands with no name beside it.
//!
//! The issuers follow the list in gitleaks, with the model providers that it lacks. Lengths are
//! lower bounds, because issuers lengthen their keys without notice.

use super::names::Meaning;
use super::shapes::{Check, Shape};
use super::values::Standing;

const PASSWORD: Check = Check::Value(Meaning::Password, Standing::Literal);
const BARE_PASSWORD: Check = Check::Value(Meaning::Password, Standing::Bare);
const LIKELY_PASSWORD: Check = Check::Value(Meaning::Password, Standing::Near);
const RANDOM: Check = Check::Value(Meaning::MaybeToken, Standing::Literal);

type Anchors = &'static [&'static str];

const LOGIN_CALLS: Anchors = &[
    "auth=(",
    "auth = (",
    "Auth(",
    "auth(",
    "login(",
    "Credential(",
    "Credentials(",
    "getConnection(",
];

/// A few characters, one that means "is" or a colon, and then a value in ASCII.
const UNSPACED_VALUE: &str = concat!(
    r"<not-ascii>{0,12}<quote>? ?",
    r"(?:[:=]|(?u:[：是为為成は는은])|\\+u(?:ff1a|662f|4e3a|70ba|6210|306f|b294|c740))",
    r"(?:[ :`]|<quote>|(?u:[：、「“])|\\+u(?:ff1a|3001|300c|201c)){0,3}",
    r"([!#-&(-+\--\[\]-_a-~]+)",
);

/// A user, a password and the start of a host. Digits after a colon may also be a port, so a password
/// that starts with them is taken only if it does not look like the rest of such an address.
const URL_PASSWORD: &str = concat!(
    r#"[^\x00-\x20:/"'\\]{0,128}:("#,
    // With no escape and no slash.
    r"<in-url>{1,256}",
    // With escapes. No bracket may follow leading digits, as one does in a Markdown link.
    r#"|(?:[0-9]*(?:[\x21-\x7e&&[^/"'\\0-9)\]]]|<escaped-sign>)|[)\]]|<not-ascii>)"#,
    r"(?:<in-url>|<escaped-sign>|<not-ascii>){1,64}",
    // With slashes, as base64 has, but none straight after digits.
    r#"|[0-9]*[^\x00-\x20/"'\\0-9][^\x00-\x20"'\\]{1,64}"#,
    r")@[\w\[$<{%/]",
);

const fn key(anchors: Anchors, after: &'static str) -> Shape {
    Shape { anchors, before: "", after, check: Check::Key }
}

const fn random_key(anchors: Anchors, after: &'static str) -> Shape {
    Shape { anchors, before: "", after, check: Check::RandomKey }
}

const fn place(before: &'static str, anchors: Anchors, after: &'static str, check: Check) -> Shape {
    Shape { anchors, before, after, check }
}

/// A word for "password". Its anchor leaves out the first letter, which may be a capital.
const fn password_name(before: &'static str, anchors: Anchors, after: &'static str) -> Shape {
    Shape { anchors, before, after, check: Check::PasswordName }
}

#[rustfmt::skip]
pub(super) const SHAPES: &[Shape] = &[
    // Keys with a prefix that nothing else has.
    key(&[
        // Models, and services for agents.
        "sk-ant-", "sk-proj-", "sk-svcacct-", "sk-admin-", "sk-or-", "sk-lf-", "nvapi-", "lsv2_",
        "tvly-", "pcsk_", "wandb_v1_",
        // Code hosts, registries and build services.
        "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "gldt-", "glrt-", "glcbt-", "glft-",
        "glffct-", "glimt-", "glagent-", "gloas-", "glptt-", "glsoat-", "GR1348941", "pypi-Ag",
        "rubygems_", "dckr_pat_", "dckr_oat_", "CLOJARS_", "CCIPAT_", "bkua_", "sntryu_",
        // Clouds and databases.
        "GOCSPX-", "dop_v1_", "doo_v1_", "dor_v1_", "HRKU-", "pscale_tkn_", "pscale_pw_",
        "pscale_oauth_", "sb_secret_", "tskey-", "AVNS_", "AGE-SECRET-KEY-",
        // Payments, mail, chat and other services.
        "sk_live_", "sk_test_", "sk_prod_", "rk_live_", "rk_test_", "rk_prod_", "sq0atp-", "sq0csp-",
        "shpat_", "shpca_", "shppa_", "shpss_", "shippo_live_", "shippo_test_", "duffel_live_",
        "duffel_test_", "FLWSECK", "xkeysib-", "xsmtpsib-", "xoxb-", "xoxp-", "xoxa-", "xoxc-",
        "xoxe-", "xoxo-", "xoxr-", "xoxs-", "xapp-", "lin_api_", "lin_oauth_", "PMAK-", "NRAK-",
        "NRII-", "glsa_", "figd_", "CFPAT-", "fio-u-", "s-s4t2", "sm_aat_", "sm_pat_", "sm_sat_",
    ], r"[\w-]{16,}"),
    key(&["glpat-"], r"[\w-]{16,}(?:\.[0-9a-z]{2}\.?[0-9a-z]{7,})?"),
    key(&[crate::tokens::PREFIX], r"[0-9a-f]{64}"),
    key(
        &["whsec_", "glc_", "sntrys_", "ops_eyJ", "fm1a_", "fm1r_", "fm2_", "bedrock-api-key-", "xoxd-"],
        r"(?:[\w%-]|<base64>){20,}=*(?:_<base64>+)?",
    ),
    // Keys with a prefix that names have too.
    random_key(&[
        "sk-", "sk_", "pplx-", "xai-", "gsk_", "csk-", "hf_", "api_org_", "r8_", "fw_", "tgp_v1_", "jina_",
        "fc-", "pa-", "e2b_", "llx-", "ls__", "npm_", "sgp_", "sqp_", "squ_", "sqa_", "pul-",
        "pnu_", "ico-", "fo1_", "nfp_", "rnd_", "sbp_", "npg_", "napi_", "vcp_", "phx_", "ntn_",
        "rdme_", "p8e-", "tk-us-", "tfp_", "pat-na1-", "pat-eu1-", "rpa_", "dapi",
    ], r"[\w-]{20,}"),
    random_key(&["re_"], r"[A-Za-z0-9]{8}_[A-Za-z0-9]{20,}"),
    random_key(&["secret_"], r"[A-Za-z0-9]{40,}"),
    random_key(&["key-", "SK"], r"[0-9a-f]{32}\b"),
    random_key(&["API-"], r"[A-Z0-9]{26,}\b"),
    random_key(&["A3-"], r"[A-Z0-9]{6}(?:-[A-Z0-9]{5,11}){4,5}\b"),
    random_key(&["pat"], r"[A-Za-z0-9]{14}\.[0-9a-f]{64}"),
    // Keys with a prefix that base64 can have by chance.
    key(&["AKIA", "ASIA", "ABIA", "ACCA"], r"[A-Z0-9]{16,18}\b"),
    key(&["AIza"], r"[\w-]{28,44}"),
    random_key(&["LTAI", "AKID"], r"[A-Za-z0-9]{12,32}\b"),
    random_key(&["AKCp", "cmVmd", "EZAK", "EZTK", "ATBB", "eyJrIjoi"], r"[A-Za-z0-9]{28,}=*"),
    random_key(&["ATATT", "ATCTT"], r"[\w=-]{28,}"),
    random_key(&["ABSK"], r"<base64>{80,}=*"),
    random_key(&["EAAB", "EAAC", "EAAG", "EAAM"], r"[A-Za-z0-9]{90,}"),
    // Docker's logins and a private key's file, in base64, as Kubernetes keeps them.
    key(&["eyJhdXRocyI6", "ewoJImF1dGhz"], r"<base64>{24,}=*"),
    key(&["LS0tLS1CRUdJTiB"], r"(?:QUklWQVRF|SU0EgUFJJVkFU|FQyBQUklWQVRF|PUEVOU1NIIFBS)<base64>{16,}=*"),
    // Keys in several parts: JWTs, then Discord's, then those with a dot in their prefix.
    key(&["eyJ"], r"[\w-]{8,2000}\.(?:eyJ[\w-]{8,}(?:\.[\w-]+)?|[\w-]*(?:\.[\w-]{16,}){3})"),
    random_key(&["MT", "Mj", "Mz", "ND", "NT", "Nj", "Nz", "OD", "OT"], r"[\w-]{21,26}\.[\w-]{6}\.[\w-]{27,}"),
    random_key(&["SG.", "dt0c01.", "sk.eyJ"], r"[\w-]{16,}\.[\w-]{16,}"),
    random_key(&["hvs.", "hvb.", "ya29.", "dp.pt.", "dp.st.", "dp.sa.", "sha256~"], r"(?:\w{1,12}\.)?[\w-]{20,}"),
    random_key(&["1//0", "sl.B", "sl.u."], r"[\w-]{36,}"),
    // Keys with their mark in the middle or at the end: Telegram, Entra, Terraform and Mailchimp.
    place(r"[0-9]{6}", &[":AA"], r"([\w-]{28,})", Check::Group),
    place(r"[\w~.]{3}", &["8Q~", "7Q~"], r"([\w~.-]{30,})", Check::Group),
    place("", &[".atlasv1."], r"([\w=-]{40,})", Check::Group),
    place(r"([0-9a-f]{32})", &["-us"], r"[0-9]{1,2}\b", Check::Group),

    // Private keys: PEM, then PuTTY.
    place("", &["PRIVATE KEY"], r"(?: BLOCK)?-----((?:[A-Za-z0-9+/=:,.\s]|-[A-Za-z0-9]|\\+[nr/]){32,})", Check::Group),
    // A tool may put anything before each line: a number, a container's name, the sign of a comment.
    place(
        r"BEGIN [A-Z0-9 ]*", &["PRIVATE KEY"],
        r"(?: BLOCK)?-----((?:<line-end><in-line>*){0,3}?(?:<line-end><in-line>*<base64>{60}=*)+(?:<line-end><in-line>*[A-Za-z0-9+/=]{4})?)(?:<line-end>|<quote>|$)",
        Check::Group,
    ),
    place("", &["Private-Lines: "], r"[0-9]+((?:(?:\s|\\+[nr])+(?:<base64>|=){16,})+)", Check::Group),
    // The hashes of passwords, from which weak ones can be worked out.
    place("", &["$2a$", "$2b$", "$2y$", "$6$", "$apr1$"], r"([A-Za-z0-9./=]+\$[A-Za-z0-9./$]{20,})", Check::Group),

    // URLs: a password, a token in place of the user, and a path that is itself the secret.
    place("", &["://", r":\/\/"], URL_PASSWORD, PASSWORD),
    place("", &["://"], r"([\w-]{16,256})(?::|:x-oauth-basic)?@", RANDOM),
    place(
        r"(?:[/.]|web)", &["hook"],
        r"(?:s\.slack\.com(?:<slash>\w+){3,4}|\.office\.com(?:<slash>[\w@-]+){3,5}|s\.zapier\.com(?:<slash>\w+){3})<slash>([\w-]{6,})",
        Check::Group,
    ),
    place(r"/(?:web|incoming-web)?", &["hook"], r"s?(?:<slash>[\w-]{1,24}){0,2}<slash>([\w-]{24,})", RANDOM),
    place("", &["infura.io", "alchemy.com", "quiknode.pro"], r"(?:/ws)?(?:/v[0-9])?/([\w-]{20,})", RANDOM),
    // Parameters and cookies whose names say nothing by themselves.
    place(
        r"(?:[?&;]|u0026|Amz-|Goog-|, )[Ss]?", &["sig=", "ignature=", "code=", "appid="],
        r"((?:[\w%.~-]|<base64>){16,}=*)", RANDOM,
    ),
    place("", &["sessionid=", "session=", ".sid="], r"([\w%.:-]{16,})", RANDOM),
    place("", &["SESS"], r"(?:ID|IONID|ION|ION_[a-z]\w*)=<quote>?((?:[\w%.:-]|<base64>){16,}=*)", RANDOM),
    place("", &["LICENSE=", "HMAC=", "_API=", "honeycomb-team"], r"[=: ]*<quote>?((?:[\w-]|<base64>){16,}=*)", RANDOM),
    place(r"^|\s|\\n|<quote>|bind|root", &["pw:", "pw=", "pw ", "PW:", "PW="], r"[ =]*<argument>", LIKELY_PASSWORD),
    // Connection strings with no scheme: Go's for MySQL, Oracle's, and `.pgpass`.
    place(r#"\w:(<plain>+)"#, &["@tcp("], "", PASSWORD),
    place("", &["oracle:thin:", "sqlplus "], r"(?:-\w )?\w+/(<plain>+)@", PASSWORD),
    place("", &[":543", ":643"], r"[23]:[\w*-]+:[\w*.-]+:(<plain>+)", PASSWORD),

    // Commands whose flag for a password is one letter.
    place(
        r"(?:curl|wget|http|https|xh) <options>|(?:curl|wget|http|https|xh)",
        &[" -u", " -U", " -a ", " --user", " --proxy-user", " --auth"],
        r#"[ =]?(?:\\*'[^\s:'"\\]*:([^'"\\\n]+)|<quote>?[^\s:'"\\]*:(<plain>+))"#, PASSWORD,
    ),
    place(r"curl<options>", &[" -u"], r#" ?<quote>?([\w-]{16,}):(?:[\s"'\\]|[xX]\b)"#, RANDOM),
    place(r"(?:mysql|mariadb|7z|rar)<options>", &[" -p"], r"<argument>", PASSWORD),
    place(r"(?:mysql|mariadb)<options>, ?\\*", &["\"-p", "'-p"], r"(<plain>+)", PASSWORD),
    place(
        r"(?:sshpass|(?:\w login|mongo\w*|cqlsh|cypher-shell|rabbitmq\w+|crackmapexec)(?: <options>)?)",
        &[" -p"], r" ?<argument>", PASSWORD,
    ),
    place(r"(?:sqlcmd|bcp|zip|mosquitto_\w+|ipmitool)(?: <options>)?", &[" -P"], r" ?<argument>", PASSWORD),
    place(r"redis-cli<options>", &[" -a "], r"<argument>", PASSWORD),
    place(r"(?:ldap[a-z]+|security add-)<options>", &[" -w "], r"<argument>", PASSWORD),
    place(r"ssh-keygen<options>", &[" -N "], r"<argument>", PASSWORD),
    place(r"(?:smbclient|rpcclient)<options>", &[" -U"], r#" ?<quote>?[^\s%"']+%(<plain>+)"#, PASSWORD),
    place(r"curl<options>", &[" -b "], r"<quote>?[\w.-]+=([\w%.:+/=-]+)", RANDOM),
    place("ht|mosquitto_", &["passwd -"], r"\w*b\w*(?: -\w+)* (?:[\w./-]*[./][\w./-]* )?[\w.@-]+ <argument>", PASSWORD),
    place(r"lftp<options>", &[" -u"], r" ?<quote>?[\w.@-]+,(<plain>+)", PASSWORD),
    place(r"freerdp<options> ", &["/p:"], r"<argument>", PASSWORD),
    // Commands that take a password by its position, after the user or the network.
    place(r"mc(?:li)? (?:alias|config host)", &[" set ", " add "], r"(?:-\S+ )*\S{1,99} <quote>?http\S{1,200} \S{1,99} <argument>", PASSWORD),
    place(r"mc(?:li)? admin user", &[" add "], r"\S{1,99} \S{1,99} <argument>", PASSWORD),
    place(r"rabbitmqctl (?:add|authenticate)", &["_user "], r"\S{1,99} <argument>", PASSWORD),
    place(r"rabbitmqctl change_|wpa_", &["password ", "passphrase "], r#"(?:<quote>[^"'\n]{1,99}<quote>|\S{1,99}) <argument>"#, BARE_PASSWORD),
    place("", &["net use"], r"r \S{1,99} <argument>", LIKELY_PASSWORD),
    place("", &["net use"], r" (?:\S{1,99} ){1,3}/user:\S+ <argument>", LIKELY_PASSWORD),
    place("", &["-SecureString "], r"(?:-String )?<string>", PASSWORD),
    place(r"^|> |\n|\\n|<quote>", &["AUTH "], r"<argument>", LIKELY_PASSWORD),
    place("wandb ", &["login "], r"(?:--\w+ )*<argument>", RANDOM),
    place("--", &["token ", "token="], r"([a-z0-9]{6}\.[a-z0-9]{16})\b", Check::Group),
    // The configuration of installers and routers.
    place("root", &["pw --plaintext "], r"<argument>", PASSWORD),
    place("", &["snmp-server "], r"community <argument>", LIKELY_PASSWORD),
    place("", &["secret ", "password "], r"[07] <argument>", LIKELY_PASSWORD),
    // Commands that read a password from a pipe.
    place(r#"(?:echo|printf)(?: -n)? <quote>?[\w.-]+:(<plain>+)<quote>? ?\| ?(?:sudo )?ch"#, &["passwd"], "", PASSWORD),
    place(
        r#"(?:echo|printf)(?: -n)? <argument><quote>? ?\|<options>"#,
        &["sudo -S", "password-stdin", "--with-token"], "", PASSWORD,
    ),

    // SQL, `.netrc`, a property list, and calls that take a user and a password.
    place("", &["IDENTIFIED ", "identified "], r"(?i:(?:with \w+ )?by) <string>", PASSWORD),
    place(r"login\s+\S+(?:\s|\\+[nt])+", &["password "], r"(<plain>+)(?:$|[\r\n\x22\\])", BARE_PASSWORD),
    place(r"(?i:password|secret|token|api_?key)", &["</key>"], r#"(?:\s|\\+[nt])*<(?:string)>([^<"\\\n]+)<"#, PASSWORD),
    place("", LOGIN_CALLS, r#"(?:[^\s,]{1,200}, ?)?<quote>[^"'\\\n]*<quote>, ?(?:Some\()?<string>\)"#, BARE_PASSWORD),
    place("", LOGIN_CALLS, r"(?:[\w.]+, ?){1,2}<string>\)", LIKELY_PASSWORD),
    place("", &["mysqli"], r"(?:_connect)?\((?:[^,()]{1,99}, ?){2}<string>", PASSWORD),
    place("", &["jwt"], r"\.(?:sign|verify|encode|decode)\((?:[\w.]+|\{[^{}]{0,99}\}), ?<string>", BARE_PASSWORD),
    // A value in ODBC's braces, the private part of a JSON Web Key, and Azure's lists of keys.
    place(";", &["pwd={", "Pwd={", "PWD={"], r#"([^{}"\\\n]+)\}"#, LIKELY_PASSWORD),
    place("", &["kty"], r"<quote>:[^{}]{0,240}?<quote>[kd]<quote>: ?<string>", RANDOM),
    place("", &["keyName"], r"<quote>:[^{}]{0,80}?value<quote>: ?<string>", Check::Value(Meaning::Key, Standing::Literal)),
    place(r"kind<quote>?: ?<quote>?", &["Secret"], "<word-ends>", Check::KubernetesKind),

    // "Password" in Spanish, Portuguese, Dutch, German, Swedish, Czech, Polish, Turkish and Russian.
    password_name("[Cc]", &["ontrase", "ONTRASE"], r"(?:[Nn]|<not-ascii>{1,2})[Aa]\b"),
    password_name("[Cc]", &["lave"], "<word-ends>"),
    password_name("[Ss]", &["enha", "ENHA"], "<word-ends>"),
    password_name("[KkWw]", &["achtwoord", "ennwort"], "<word-ends>"),
    password_name("[Ll](?:o|<not-ascii>{1,2})", &["senord"], r"et\b|<word-ends>"),
    password_name("[HhPp]", &["eslo", "asło", "arola"], "<word-ends>"),
    password_name(r"[Hh]as\\+", &["u0142o"], "<word-ends>"),
    password_name("", &["ароль"], ""),
    password_name(r"u04[13]f\\+u0430\\+u0440\\+u043e\\+", &[r"u043b\u044c", r"u043b\\u044c"], ""),
    // The same in Chinese, Japanese and Korean, where no space need come before the value or after it.
    place("", &["密码", "密碼", "パスワード", "비밀번호"], UNSPACED_VALUE, LIKELY_PASSWORD),
    place(r"u5bc6\\+", &["u7801", "u78bc"], UNSPACED_VALUE, LIKELY_PASSWORD),
    place(r"u30d1\\+u30b9\\+", &["u30ef"], UNSPACED_VALUE, LIKELY_PASSWORD),
    place(r"ube44\\+", &["ubc00"], UNSPACED_VALUE, LIKELY_PASSWORD),
    // Prose: "the login is bob / …", and "use … as the API key".
    place(
        "", &["credentials", "Credentials", "creds", "login", "Login", "in as"],
        r"(?: are| is|:| as| with)? `?[\w.@-]+`?(?: / |[/:])`?([^:/\s\x22'`\\]<plain>*[^\x00-\x20\x22'`\\.,)])", LIKELY_PASSWORD,
    ),
    place(r"([\w+/=-]{16,})[`']?", &[" as the ", " as your ", " as my "], r"(?:\w+ ){0,2}(?:key|token|password|secret)", RANDOM),
];
