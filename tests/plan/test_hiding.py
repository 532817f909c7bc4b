"""A plan shows no password, in any form, and every name, path and image."""

import base64
import html
import json
import shlex
from urllib.parse import quote, quote_plus

import pytest
import yaml

import reconcilekit as rk
from tests.support import config_map, deployment, secret

PASSWORD = 'Tr0ub/4 d"or&é3'
REFERENCE = {"secretKeyRef": {"name": "login", "key": "password"}}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def app(*, args=(), more=None, **env):
    variables = [{"name": k, "value" if isinstance(v, str) else "valueFrom": v} for k, v in env.items()]
    return deployment(env=variables, args=list(args), **(more or {}))


def shown(before, after):
    plans = [rk.ActionPlan.between(before, after), rk.ActionPlan.against(before, after)]
    assert plans[0]
    return "".join(str(plan) + plan.to_json() for plan in plans)


def value_of(variable, login):
    plan = rk.ActionPlan.against([], [login, app(SETTING=variable)])
    spec = next(
        change for change in json.loads(plan.to_json())["actions"][1]["changes"] if change["path"] == "spec"
    )
    return spec["after"]["template"]["spec"]["containers"][0]["env"][0]["value"]


@pytest.mark.parametrize(
    "form",
    [
        PASSWORD,
        PASSWORD[:12],
        quote(PASSWORD),
        quote(PASSWORD, safe=""),
        quote_plus(PASSWORD),
        json.dumps(PASSWORD)[1:-1],
        json.dumps(json.dumps(PASSWORD)[1:-1])[1:-1],
        *(encoded(f"{user}:{PASSWORD}") for user in ("a", "ab", "abc")),
        encoded(json.dumps({"url": f"db://a:{quote(PASSWORD, safe='')}@host"})),
    ],
)
def test_each_form_of_a_password_is_hidden_and_the_rest_stays(form):
    assert value_of(f"Basic {form} end", secret(password=PASSWORD)) == "Basic (hidden) end"


@pytest.mark.parametrize(
    ("stored", "password"),
    [
        ("postgres://app:letmein@db/app", "letmein"),
        ("redis://:p%40ss%2F1@db", "p@ss/1"),
        ("app:s3same@tcp(db)/app", "s3same"),
        ("jdbc:mysql://db/app?password=s3same&ssl=true", "s3same"),
        ("Server=db;Password=open s3same;Port=1", "open s3same"),
        ("[client]\nuser = app\npassword = s3same\n", "s3same"),
        ("db:\n  password: 'open s3same'\n", "open s3same"),
        ('{"db":{"password":"s3\\"same"}}', 's3"same'),
        ("<db><password>s3same</password></db>", "s3same"),
        ("port 6379\nrequirepass s3same\n", "s3same"),
        ("machine db login app password s3same", "s3same"),
        ("db:5432:app:app:s3same\n", "s3same"),
        ("colour = red\nlicence = X7f-99aQ-z\n", "X7f-99aQ-z"),
        (json.dumps({"auths": {"registry": {"auth": encoded("app:s3same")}}}), "s3same"),
    ],
)
def test_a_password_that_was_taken_out_of_a_url_or_a_file_is_hidden(stored, password):
    assert value_of(f"use {password} here", secret(config=stored)) == "use (hidden) here"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (app(A="0ld-one"), app(A=PASSWORD)),
        (app(A="db://a:0ld-one@db"), app(A=f"db://a:{quote(PASSWORD)}@db")),
        (app(A="0ld-one"), app(B=PASSWORD)),
        (app(args=["-x", "0ld-one"]), app(args=["-x", PASSWORD])),
        (app(args=[*"abcdefghi", "0ld-one"]), app(args=[PASSWORD, *"abcdefghi"])),
        (config_map(file="a\nb 0ld-one\n"), config_map(file=f"c\nb {PASSWORD}\n")),
    ],
)
def test_the_value_before_a_rotation_is_hidden_though_no_secret_holds_it(before, after):
    login = secret(password=PASSWORD)
    assert "0ld-one" not in shown([login, before], [login, after])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (app(A="0ld-one"), app(A=REFERENCE)),
        (app(A="0ld-one"), app(B=REFERENCE)),
        (app(A="0ld-one"), app(more={"envFrom": [{"secretRef": {"name": "login"}}]})),
        (app(A="db://a:0ld-one@db"), app(B=REFERENCE, A="db://a:$(B)@db")),
        (app(args=["--password", "0ld-one"]), app(B=REFERENCE, args=["--password", "$(B)"])),
        (config_map(a="1", password="0ld-one"), config_map(a="1")),
    ],
)
def test_a_password_that_moves_into_a_reference_is_hidden_though_its_secret_is_unknown(before, after):
    assert "0ld-one" not in shown([before], [after])


@pytest.mark.parametrize("key", ["user", "engine", "password"])
def test_a_word_in_a_secret_hides_no_name_path_or_image(key):
    login = secret(**{key: "postgres"}, config="dir = /var/lib/postgres/data\nlevel = info\n")

    def database(version):
        mounts = [{"name": "postgres", "mountPath": f"/var/lib/postgres/data/{version}"}]
        env = [{"name": "HOST", "value": "postgres"}, {"name": "LEVEL", "value": "info"}]
        return deployment("postgres", f"postgres:{version}", volumeMounts=mounts, env=env)

    for before in ([login], [login, database(15)]):
        assert "hidden" not in shown(before, [login, database(16)])


def test_a_password_is_hidden_where_it_is_one_though_it_is_also_a_name():
    login = secret("postgres", password="postgres")
    text = shown([login], [login, app(DB_PASSWORD="postgres", URL="db://app:postgres@db")])
    assert "db://app:(hidden)@db" in text and "postgres" not in text


@pytest.mark.parametrize(("key", "token"), [("password", "correct-horse"), ("value", "q7RkT2mXw9Lp")])
def test_a_real_password_is_hidden_in_an_image_a_path_and_a_key(key, token):
    login = secret(**{key: token})
    more = {
        "workingDir": f"/hooks/{token}",
        "env": [{"name": "A", "valueFrom": {"configMapKeyRef": {"key": token}}}],
    }
    text = shown([login], [login, deployment(image=f"dump:{token}", **more)])
    assert token not in text and "dump:(hidden)" in text


def test_an_object_that_explodes_is_refused_though_an_earlier_one_had_something_to_hide():
    value = ["x"]
    for _ in range(40):
        value = [value, value]
    with pytest.raises(rk.InputError, match="larger than the limit"):
        rk.ActionPlan.between([], [secret(password=PASSWORD), app(A=PASSWORD), secret("huge", a=value)])


@pytest.mark.parametrize(
    "quoted",
    [
        html.escape,
        shlex.quote,
        lambda text: text.replace("'", "''"),
        lambda text: text.replace("$", "$$"),
        lambda text: text.replace(":", "\\:"),
        yaml.safe_dump,
    ],
)
def test_a_password_is_hidden_as_a_file_or_a_shell_quotes_it(quoted):
    password = "k9'é&<$:x2"
    value = value_of(quoted(password), secret(password=password))
    assert "k9" not in value and "x2" not in value


@pytest.mark.parametrize(("key", "password"), [("appuser", "q7RkT2mXw9LpAb3d"), ("PASSWORD_DB", "s3same")])
def test_a_password_is_hidden_under_a_key_that_says_whose_it_is(key, password):
    assert value_of(f"use {password}", secret(**{key: password})) == "use (hidden)"


def test_an_evident_password_is_hidden_when_a_plain_value_replaces_it():
    before = app(DB_PASSWORD="0ld-one", URL="db://a:0ld-one@db")
    assert "0ld-one" not in shown([before], [app(DB_PASSWORD="none", URL="sqlite:///a")])
