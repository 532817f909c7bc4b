import pickle

import pytest
from kubernetes import client, config

import reconcilekit as rk
from tests.connections import SECRET, edited, everything_in, user_info, who

KEYS = ("authorization", "BearerToken")  # releases differ


@pytest.fixture
def by_hand(plane, tmp_path):
    def make(authorization, **settings):
        (tmp_path / "ca").write_bytes(plane.ca_certificate)
        configuration = client.Configuration(host=plane.url, api_key=dict.fromkeys(KEYS, authorization))
        for name, value in ({"ssl_ca_cert": str(tmp_path / "ca"), "proxy": None} | settings).items():
            setattr(configuration, name, value)
        return client.ApiClient(configuration)

    return make


def test_a_loaded_kubeconfig_gives_its_certificate_or_its_token(pool, kubeconfig, user, token_of, tmp_path):
    for name, loaded in {user: kubeconfig, "robot": edited(kubeconfig, {"token": token_of("robot")})}.items():
        api_client = config.new_client_from_config_dict(loaded, temp_file_path=str(tmp_path))
        assert [who(pool, rk.Credentials.from_client(api_client)) for _ in range(2)] == [name, name]
    assert pool.stats().builds == 2


def test_a_token_that_the_client_refreshes_keeps_refreshing(pool, by_hand, token_of, clock):
    tokens = [token_of("first")]

    def refresh(configuration):
        configuration.api_key.update(dict.fromkeys(KEYS, f"bearer {tokens[-1]}"))

    credentials = rk.Credentials.from_client(by_hand("", refresh_api_key_hook=refresh))
    assert who(pool, credentials) == "first"
    tokens.append(token_of("second"))
    clock.now += 30
    assert who(pool, credentials) == "second"


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_a_fixed_token_makes_plain_credentials(pool, by_hand, token_of):
    token = token_of("fixed")
    prefixed = by_hand(token, api_key_prefix=dict.fromkeys(KEYS, "Bearer"))
    credentials = rk.Credentials.from_client(prefixed, namespace="shop")
    assert credentials == rk.Credentials.from_client(by_hand(f"Bearer {token}"), namespace="shop")
    assert who(pool, pickle.loads(pickle.dumps(credentials))) == "fixed"
    assert who(pool, rk.Credentials.from_client(by_hand(f"Bearer {token}", verify_ssl=False))) == "fixed"


def test_impersonation_headers_carry_over_also_from_a_lease(pool, credentials, kubeconfig, tmp_path):
    with pool.lease(credentials) as leased:
        assert rk.Credentials.from_client(leased, namespace=credentials.namespace) == credentials
        for api_client in (
            leased,
            config.new_client_from_config_dict(kubeconfig, temp_file_path=str(tmp_path)),
        ):
            api_client.set_default_header("Impersonate-User", "guest")
            api_client.set_default_header("Impersonate-Group", "visitors")
            info = user_info(pool, rk.Credentials.from_client(api_client))
            assert (info["username"], info["groups"][0]) == ("guest", "visitors")


def test_what_cannot_be_used_is_refused_without_showing_the_secret(by_hand):
    def fail(configuration):
        raise OSError("no token today")

    for complaint, api_client in {
        "takes a kubernetes.client.ApiClient": client.Configuration(),
        "has no server": client.ApiClient(client.Configuration()),
        "must begin with": by_hand(SECRET),
        "not HTTPS": by_hand(f"Bearer {SECRET}", host="http://127.0.0.1:1"),
        "raised OSError": by_hand(f"Bearer {SECRET}", refresh_api_key_hook=fail),
    }.items():
        with pytest.raises(rk.CredentialsError, match=complaint) as caught:
            rk.Credentials.from_client(api_client)
        assert SECRET not in everything_in(caught.value)
