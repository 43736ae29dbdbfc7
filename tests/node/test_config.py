from pathlib import Path

import pytest

from lobenode.node.config import Config, load_config
from lobenode.node.config_section import ConfigError
from lobenode.node.output_style import OutputStyle

SHIPPED = Path(__file__).parents[2] / "config.yaml"


def load(folder, text, encoding="utf-8"):
    (folder / "config.yaml").write_bytes(text.encode(encoding))
    return load_config(folder / "config.yaml")


def test_the_shipped_file_states_every_key_with_its_default(tmp_path):
    shipped, empty = load(tmp_path, SHIPPED.read_text()), load(tmp_path, "")
    assert shipped.model_dump(exclude={"destinations"}) == empty.model_dump(
        exclude={"destinations"}
    )
    assert shipped.destinations[0].style == OutputStyle()
    assert empty.storage.path == tmp_path / "lobenode-data"
    for section, keys in Config().model_dump().items():
        assert all(f"{key}:" in SHIPPED.read_text() for key in (section, *keys))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = SHIPPED.read_text()
    assert load(tmp_path, text.replace("\n", "\r\n"), encoding) == load(tmp_path, text)


def test_values_stay_as_typed(tmp_path):
    config = load(
        tmp_path, "listener: {ae_title: NO, port: 0104, allowed_callers: [007]}\nstorage:"
    )
    listener = config.listener
    assert (listener.ae_title, listener.port, listener.allowed_callers) == ("NO", 104, ("007",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("listener: {prot: 104}", "listener: unknown key 'prot'; the nearest known one is 'port'"),
        ("destination: []", "nearest known one is 'destinations'"),
        ("listener: {host: 0.0.0.0}", "allowed_callers must list"),
        ("listener: {allowed_callers: PACS}", r"a list, as \[a, b\]"),
        ("listener: {ae_title: ABCDEFGHIJKLMNOPQ}", "1 to 16"),
        ("listener: {port: 1}\nlistener: {port: 2}", "'listener' is repeated"),
        ("selection: {prefer: ['*lung*']}", "not a regular expression"),
        ("selection: {exclude: ['mip|']}", "matches an empty description"),
        ("scheduler: {quiet_seconds: nan}", "scheduler.quiet_seconds"),
        ("destinations: [{name: a, host: b, port: 1}]", "destinations.0.ae_title"),
        (
            "destinations: [{name: a, url: 'http://b', seg: {transfer_syntax: rle}}]",
            "a binary SEG cannot be written as rle",
        ),
        (
            "destinations: [{name: a, url: 'https://b', token: abc}]",
            "a secret does not belong here",
        ),
        ("destinations: [{name: a, url: 'http://b', token: {env: T}}]", "only over https"),
        ("destinations: [pacs]", "destinations.0"),
        ("routes: [{destinations: [pacs]}]", "not under destinations"),
        ("workers: {dask_address: 'tcp://192.0.2.1:8786'}", "Dask needs a tls://"),
        ("listener: {tls: {certificate: a, key: b}}", "trusted to check the senders"),
        ("listener: {allowed_addresses: [pacs]}", "allowed_addresses.0"),
        ("storage: {database_url: 'mysql://a'}", "give postgresql://"),
        ("listener:\n\tport: 1", "line 2"),
        ("[" * 5000, "not valid YAML"),
    ],
    ids=lambda value: value[:30],
)
def test_an_error_names_its_cause(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, text)
