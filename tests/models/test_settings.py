import tomllib

import msgspec
import pytest

from appliance.domain.errors import ConfigurationError
from appliance.domain.usage import Price
from appliance.models.settings import ModelSettings, settings_from_environment, with_environment_key

KEYS = {"OPENAI_API_KEY": "openai-key", "ANTHROPIC_API_KEY": "anthropic-key"}
URL = "LINGXI_MODEL_BASE_URL"


def from_toml(text):
    return msgspec.convert({"name": "m"} | tomllib.loads(text), ModelSettings)


def test_settings_decode_from_toml_and_hide_their_secrets():
    settings = from_toml('api_key="secret"\nheaders.x="secret"\nprice={input=1, output=2}\ntotal_timeout=60')
    assert (settings.price, settings.total_timeout) == (Price(1, 2), 60)
    assert "secret" not in repr(settings)


@pytest.mark.parametrize(
    "line",
    [
        'name=" "',
        'base_url="ftp://host"',
        'base_url="http://"',
        'base_url="host:port"',
        'base_url="http://me:secret@host"',
        'api_key="secret\\n"',
        "max_output_tokens=0",
        "max_output_tokens=10\ncontext_window=10",
        "concurrency=-1",
        "progress_timeout=nan",
        "price={input=-1, output=1}",
        "extra_body={max_tokens=5}",
        'headers={"a b"="secret"}',
    ],
)
def test_a_bad_setting_is_named(line):
    with pytest.raises(ConfigurationError, match=line.partition("=")[0]) as caught:
        from_toml(line)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("provider", "typed", "called"),
    [
        ("openai", None, "https://api.openai.com/v1/chat/completions"),
        ("openai", "localhost:8080", "http://localhost:8080/v1/chat/completions"),
        ("openai", " http://[::1]:8080/v1/ ", "http://[::1]:8080/v1/chat/completions"),
        ("openai", "example.com/api/v4", "https://example.com/api/v4/chat/completions"),
        (
            "openai",
            "https://h/d/chat/completions?api-version=1",
            "https://h/d/chat/completions?api-version=1",
        ),
        ("anthropic", None, "https://api.anthropic.com/v1/messages"),
        ("anthropic", "http://h/v1/", "http://h/v1/messages"),
        ("anthropic", "http://h/anthropic", "http://h/anthropic/v1/messages"),
        ("anthropic", "http://h/v1/messages", "http://h/v1/messages"),
    ],
)
def test_base_urls_work_as_people_type_them(provider, typed, called):
    assert ModelSettings("m", provider, typed).endpoint.url == called


@pytest.mark.parametrize(
    ("name", "environ", "provider", "key"),
    [
        ("gpt-5", KEYS, "openai", "openai-key"),
        ("claude-x", KEYS, "anthropic", "anthropic-key"),
        ("gpt-5", KEYS | {"LINGXI_MODEL_API_KEY": " mine\n"}, "openai", "mine"),
        ("m", {URL: "localhost:1", "LINGXI_MODEL_API_KEY": ""}, "openai", None),
        ("m", KEYS | {URL: "localhost:1"}, "openai", "openai-key"),
        (
            "m",
            KEYS | {URL: "localhost:1", "LINGXI_MODEL_PROVIDER": "anthropic"},
            "anthropic",
            "anthropic-key",
        ),
        ("m", KEYS | {URL: "https://api.anthropic.com"}, "anthropic", "anthropic-key"),
        ("m", {URL: "localhost:1", "ANTHROPIC_API_KEY": "k"}, "openai", None),
        ("claude-x", {URL: "localhost:1", "ANTHROPIC_API_KEY": "k"}, "anthropic", "k"),
    ],
)
def test_the_provider_and_its_key_are_found(name, environ, provider, key):
    settings = settings_from_environment({"LINGXI_MODEL": name} | environ)
    assert (settings.provider, settings.api_key) == (provider, key)


@pytest.mark.parametrize(
    ("environ", "named"),
    [
        (KEYS, "LINGXI_MODEL=.*OPENAI_API_KEY"),
        ({"LINGXI_MODEL": "claude-x", "OPENAI_API_KEY": "k"}, "ANTHROPIC_API_KEY"),
        ({"LINGXI_MODEL": "llama"}, URL),
        ({"LINGXI_MODEL": "m", "LINGXI_MODEL_PROVIDER": "gemini"}, "LINGXI_MODEL_PROVIDER"),
    ],
)
def test_what_is_missing_is_named(environ, named):
    with pytest.raises(ConfigurationError, match=named):
        settings_from_environment(environ)


@pytest.mark.parametrize("complete", [settings_from_environment, with_environment_key])
def test_a_server_in_the_file_gets_only_the_key_that_the_file_names(complete):
    assert complete(KEYS, from_toml('base_url="example.com"')).api_key is None
    assert complete(KEYS, from_toml('base_url="example.com"\napi_key_env="OPENAI_API_KEY"')).api_key == "openai-key"
    assert complete({}, ModelSettings("claude-x", api_key="k")) == ModelSettings("claude-x", "anthropic", None, "k")


def test_the_files_key_and_price_do_not_follow_another_server_or_model():
    base = ModelSettings("m", base_url="example.com", api_key="k", price=Price(0, 0), concurrency=3)
    assert settings_from_environment({}, base) == base
    assert settings_from_environment({URL: "localhost:1"}, base).api_key is None
    renamed = settings_from_environment({"LINGXI_MODEL": "other"}, base)
    assert (renamed.api_key, renamed.price, renamed.concurrency) == ("k", None, 3)


def test_a_key_beside_the_sdks_base_url_goes_to_that_server():
    settings = settings_from_environment(KEYS | {"LINGXI_MODEL": "m", "OPENAI_BASE_URL": "https://example.com/v1"})
    assert (settings.endpoint.host, settings.api_key) == ("example.com", "openai-key")
