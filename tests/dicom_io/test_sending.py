import threading

import pydicom
from pydicom import uid
from pynetdicom import AE, evt

from lobenode.dicom_io.peer import Peer
from lobenode.dicom_io.sending import Receipt, store
from tests.peers import HOST, archive, free_port
from tests.series import write_block

CT = [uid.CTImageStorage]


def outcomes(paths, port, **options):
    peer = Peer(ae_title="PACS", host=HOST, port=port, calling_ae_title="LOBENODE", **options)
    return list(store(paths, peer))


def test_a_warning_is_stored_and_a_failure_is_not(tmp_path):
    port, answers = free_port(), iter([0, 0xB000, 0xA700])
    with archive(port, answer=lambda: next(answers), accepts=CT):
        found = outcomes(write_block(tmp_path, slices=3), port)
    assert found == [
        Receipt(True),
        Receipt(True, "PACS stored it with warning 0xB000."),
        Receipt(False, "PACS answered status 0xA700. See its log."),
    ]


def test_a_damaged_file_holds_up_no_other(tmp_path):
    port, paths = free_port(), write_block(tmp_path, slices=3)
    paths[0].unlink()
    paths[1].write_text("damaged")
    with archive(port, accepts=CT):
        assert [receipt.stored for receipt in outcomes(paths, port)] == [False, False, True]


def test_an_object_at_which_the_peer_aborts_holds_up_no_other(tmp_path):
    port, entity = free_port(), AE("PACS")
    entity.add_supported_context(uid.CTImageStorage)

    def keep(event):
        if event.dataset.InstanceNumber == 1:
            event.assoc.abort()
        return 0

    entity.start_server((HOST, port), block=False, evt_handlers=[(evt.EVT_C_STORE, keep)])
    try:
        receipts = outcomes(write_block(tmp_path, slices=3), port, timeout_seconds=5)
    finally:
        entity.shutdown()
    assert [receipt.stored for receipt in receipts] == [False, True, True]


def test_a_refused_class_is_named(tmp_path):
    port = free_port()
    with archive(port, accepts=[uid.MRImageStorage]):
        [error] = outcomes(write_block(tmp_path, slices=1), port)
    assert "does not accept CT Image Storage" in error.remark


def test_a_peer_that_is_down_is_named(tmp_path):
    port = free_port()
    assert (
        outcomes(write_block(tmp_path, slices=2), port)
        == [Receipt(False, f"No association with {HOST}:{port}. Check that PACS is up.")] * 2
    )


def test_a_peer_that_stops_reading_does_not_hold_us(tmp_path):
    [path] = write_block(tmp_path, slices=1)
    large = pydicom.dcmread(path)
    large.PixelData = bytes(64 * 2**20)
    large.save_as(path)
    resume, entity = threading.Event(), AE("PACS")
    entity.add_supported_context(uid.CTImageStorage)
    stall = [(evt.EVT_DATA_RECV, lambda event: event.data[0] == 4 and resume.wait())]
    server = entity.start_server((HOST, 0), block=False, evt_handlers=stall)
    try:
        [error] = outcomes([path], server.server_address[1], timeout_seconds=1)
    finally:
        resume.set()
        entity.shutdown()
    assert "broke off or did not answer" in error.remark
