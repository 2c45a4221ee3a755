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
    "_auth(",
    "login(",
    "Credential(",
    "Credentials(",
    "getConnection(",
];

const fn key(anchors: Anchors, after: &'static str) -> Shape {
    Shape { anchors, before: "", after, check: Check::Key }
}

const fn random_key(anchors: Anchors, after: &'static str) -> Shape {
    Shape { anchors, before: "", after, check: Check::RandomKey }
}

const fn place(before: &'static str, anchors: Anchors, after: &'static str, check: Check) -> Shape {
    Shape { anchors, before, after, check }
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
    place("", &["Private-Lines: "], r"[0-9]+((?:(?:\s|\\+[nr])+(?:<base64>|=){16,})+)", Check::Group),
    // The hashes of passwords, from which weak ones can be worked out.
    place("", &["$2a$", "$2b$", "$2y$", "$6$", "$apr1$"], r"([A-Za-z0-9./=]+\$[A-Za-z0-9./$]{20,})", Check::Group),

    // URLs: a password, a token in place of the user, and a path that is itself the secret.
    place(
        "", &["://", r":\/\/"],
        r#"[^\x00-\x20:/"'\\]{0,128}:([^\x00-\x20/"'\\]{1,256}|[0-9]*[^\x00-\x20/"'\\0-9][^\x00-\x20"'\\]{1,64})@[\w\[$<{%/]"#,
        PASSWORD,
    ),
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
    place("", &["SESSID=", "SESSIONID=", "sessionid=", "session=", ".sid="], r"([\w%.:-]{16,})", RANDOM),
    place("", &["LICENSE=", "HMAC=", "_API=", "honeycomb-team"], r"[=: ]*<quote>?((?:[\w-]|<base64>){16,}=*)", RANDOM),
    place(r"^|\s|\\n|<quote>|bind|root", &["pw:", "pw=", "pw ", "PW:", "PW="], r"[ =]*<argument>", LIKELY_PASSWORD),
    // Connection strings with no scheme: Go's for MySQL, Oracle's, and `.pgpass`.
    place(r#"\w:(<plain>+)"#, &["@tcp("], "", PASSWORD),
    place("", &["oracle:thin:", "sqlplus "], r"(?:-\w )?\w+/(<plain>+)@", PASSWORD),
    place("", &[":5432:", ":5433:", ":6432:"], r"[\w*-]+:[\w*.-]+:(<plain>+)", PASSWORD),

    // Commands whose flag for a password is one letter.
    place(
        r"(?:curl|wget|http|https|xh) <options>|(?:curl|wget|http|https|xh)",
        &[" -u", " -U", " -a ", " --user", " --proxy-user", " --auth"],
        r#"[ =]?(?:\\*'[^\s:'"\\]*:([^'"\\\n]+)|<quote>?[^\s:'"\\]*:(<plain>+))"#, PASSWORD,
    ),
    place(r"curl<options>", &[" -u"], r#" ?<quote>?([\w-]{16,}):(?:[\s"'\\]|[xX]\b)"#, RANDOM),
    place(r"(?:mysql|mariadb|7z|rar)<options>", &[" -p"], r"<argument>", PASSWORD),
    place(
        r"(?:sshpass|(?:\w login|mongo\w*|cqlsh|cypher-shell|rabbitmq\w+|crackmapexec)(?: <options>)?)",
        &[" -p"], r" ?<argument>", PASSWORD,
    ),
    place(r"(?:sqlcmd|bcp|zip|mosquitto_\w+|ipmitool)(?: <options>)?", &[" -P"], r" ?<argument>", PASSWORD),
    place(r"redis-cli<options>", &[" -a "], r"<argument>", PASSWORD),
    place(r"ldap[a-z]+<options>", &[" -w "], r"<argument>", PASSWORD),
    place(r"ssh-keygen<options>", &[" -N "], r"<argument>", PASSWORD),
    place(r"(?:smbclient|rpcclient)<options>", &[" -U"], r#" ?<quote>?[^\s%"']+%(<plain>+)"#, PASSWORD),
    place(r"curl<options>", &[" -b "], r"<quote>?[\w.-]+=([\w%.:+/=-]+)", RANDOM),
    place("", &["htpasswd -"], r"\w*b\w*(?: -\w+)* (?:[\w./-]*[./][\w./-]* )?[\w.@-]+ <argument>", PASSWORD),
    place("", &["net use "], r"(?:\S{1,99} ){1,3}/user:\S+ <argument>", LIKELY_PASSWORD),
    place("", &["-SecureString "], r"(?:-String )?<string>", PASSWORD),
    place(r"^|> |\n|\\n|<quote>", &["AUTH "], r"<argument>", LIKELY_PASSWORD),
    // Commands that read a password from a pipe.
    place(r#"(?:echo|printf)(?: -n)? <quote>?[\w.-]+:(<plain>+)<quote>? ?\| ?(?:sudo )?"#, &["chpasswd"], "", PASSWORD),
    place(
        r#"(?:echo|printf)(?: -n)? <argument><quote>? ?\|<options>"#,
        &["sudo -S", "--password-stdin", "--with-token"], "", PASSWORD,
    ),

    // SQL, `.netrc`, a property list, and calls that take a user and a password.
    place("", &["IDENTIFIED ", "identified "], r"(?i:(?:with \w+ )?by) <string>", PASSWORD),
    place(r"login\s+\S+(?:\s|\\+[nt])+", &["password "], r"(<plain>+)(?:$|[\r\n\x22\\])", BARE_PASSWORD),
    place(r"(?i:password|secret|token|api_?key)", &["</key>"], r#"(?:\s|\\+[nt])*<(?:string)>([^<"\\\n]+)<"#, PASSWORD),
    place("", LOGIN_CALLS, r#"(?:[^\s,]{1,200}, ?)?<quote>[^"'\\\n]*<quote>, ?(?:Some\()?<string>\)"#, BARE_PASSWORD),
    place("", LOGIN_CALLS, r"(?:[\w.]+, ?){1,2}<string>\)", LIKELY_PASSWORD),
    // Prose: "the login is bob / …", and "use … as the API key".
    place(
        "", &["redentials", "creds", "login", "Login"],
        r"(?: are| is|:| as| with) `?[\w.@-]+`?(?: / |[/:])`?([^:/\s\x22'`\\]<plain>*[^\x00-\x20\x22'`\\.,)])", LIKELY_PASSWORD,
    ),
    place(r"([\w+/=-]{16,})[`']?", &[" as the ", " as your ", " as my "], r"(?:\w+ ){0,2}(?:key|token|password|secret)", RANDOM),
];
