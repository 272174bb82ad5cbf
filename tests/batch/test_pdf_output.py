"""The command with a PDF as its output."""

import numpy as np
import pypdf
import pytest
from PIL import Image, ImageCms
from scenes import add_shadow, compute_psnr, make_disk_mask, make_scene, make_texture, save_image

from napari_deshadow import Photo, read_photo
from napari_deshadow.cli.main import main
from napari_deshadow.core.options import Adjustment
from napari_deshadow.editing.identity import PhotoFile
from napari_deshadow.editing.sidecar import Sidecar, SidecarStore
from napari_deshadow.editing.state import EditRequest, EditState
from napari_deshadow.io.pdf import PdfWriter


def run_remove(*arguments):
    return main(["remove", *map(str, arguments)])


@pytest.fixture
def scans(tmp_path):
    rotated_exif = Image.Exif()
    rotated_exif[274] = 6
    for index, (shape, tags) in {
        10: ((90, 200), rotated_exif),
        2: ((3000, 2000), b""),
        1: ((120, 200), b""),
    }.items():
        mask = make_disk_mask(shape, (0, 0.5), 0.4)
        softness = 0.006 * max(shape)  # page mode keeps an area with a sharp edge, as print
        sheet = add_shadow(make_texture(*shape, grain=0.005), mask, softness)
        save_image(tmp_path / f"scans/page {index}.jpg", sheet, exif=tags)
    return tmp_path / "scans"


def test_pdf_has_white_upright_pages_in_natural_order(scans, tmp_path):
    assert run_remove(scans, "--page", "--out", tmp_path / "out/Notes (1).pdf") == 0
    document = pypdf.PdfReader(tmp_path / "out/Notes (1).pdf")
    images = [page.images[0].image for page in document.pages]
    assert [image.size for image in images] == [(200, 120), (1559, 2339), (90, 200)]
    assert all(np.percentile(image, 2) > 235 for image in images)
    assert document.metadata.title == "Notes (1)"
    assert (tmp_path / "out/Notes (1).pdf").stat().st_size < 400_000


def test_pdf_is_not_written_if_it_exists_or_an_input_fails(scans, tmp_path, capsys):
    (out := tmp_path / "notes.pdf").write_bytes(b"mine")
    assert run_remove(scans, "--out", out) != 0
    (scans / "page 3.jpg").write_bytes(b"broken")
    assert run_remove(scans, "--out", out, "--overwrite") != 0
    assert "would lack" in capsys.readouterr().err
    assert out.read_bytes() == b"mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.pdf", "scans"]


def write_pdf(tmp_path, *photos, paper=None):
    """Return the pages of a PDF of `photos`, unchanged."""
    writer = PdfWriter("title", paper)
    for photo in photos:
        writer.add_photo(photo)
    writer.save_document(tmp_path / "out.pdf")
    return pypdf.PdfReader(tmp_path / "out.pdf").pages


def test_pdf_keeps_the_order_of_named_files(scans, tmp_path):
    paths = [scans / f"page {index}.jpg" for index in (10, 1)]
    assert run_remove(*paths, "--method", "otsu", "--out", tmp_path / "out.pdf") == 0
    pages = pypdf.PdfReader(tmp_path / "out.pdf").pages
    assert [page.images[0].image.size for page in pages] == [(90, 200), (200, 120)]


@pytest.mark.parametrize(("paper", "size"), [("A4", (595, 842)), ("Letter", (612, 792))])
def test_paper_sets_the_page_size(tmp_path, paper, size):
    photos = [Photo(make_texture(*shape), True, "PNG") for shape in ((90, 50), (50, 60))]
    pages = write_pdf(tmp_path, *photos, paper=paper)
    assert [tuple(map(round, page.mediabox[2:])) for page in pages] == [size, size[::-1]]


@pytest.mark.parametrize(("paper", "page_count"), [(None, 1), ("A4", 10)])
def test_long_receipt_keeps_all_its_pixels(tmp_path, paper, page_count):
    pages = write_pdf(tmp_path, Photo(make_texture(9000, 700), True, "PNG"), paper=paper)
    widths, heights = np.transpose([page.images[0].image.size for page in pages])
    assert (len(pages), set(widths), heights.sum()) == (page_count, {700}, 9000)


def test_pdf_composites_partial_alpha_on_white(tmp_path):
    [page] = write_pdf(tmp_path, Photo(np.full((32, 32, 4), (0, 0, 0, 25), np.uint8), True, "PNG"))
    assert np.mean(page.images[0].image) == pytest.approx(230, abs=2)


def test_pdf_honors_unequal_resolutions(tmp_path):
    [page] = write_pdf(tmp_path, Photo(make_texture(100, 200), True, "TIFF", dpi=(200, 100)))
    assert page.mediabox.width == pytest.approx(page.mediabox.height, rel=0.01)


def test_damaged_profile_does_not_block_a_pdf(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()[:300]
    [page] = write_pdf(tmp_path, Photo(make_texture(), True, "JPEG", icc_profile=profile))
    assert compute_psnr(np.asarray(page.images[0].image), make_texture()) > 30


def test_pdf_size_is_linear_in_the_page_count(tmp_path):
    sizes = []
    for count in (20, 100):
        write_pdf(
            tmp_path, *(Photo(make_texture(16, 16, seed), True, "PNG") for seed in range(count))
        )
        sizes.append((tmp_path / "out.pdf").stat().st_size)
    assert sizes[1] < 5.1 * sizes[0]


def test_pdf_replays_the_marks_of_a_corrected_directory(tmp_path):
    image = make_scene()[0]
    photo = read_photo(save_image(tmp_path / "photos/a.png", image))
    (tmp_path / "photos/de-shadowed").mkdir()
    file = PhotoFile(photo.path, photo)
    steps = (EditRequest(EditState(adjustment=Adjustment(strength=0))),)
    store = SidecarStore(tmp_path / "photos/de-shadowed")
    store.write_sidecar(file, Sidecar.from_steps(steps, photo=file.identity))
    assert run_remove(tmp_path / "photos", "--out", tmp_path / "out.pdf") == 0
    [page] = pypdf.PdfReader(tmp_path / "out.pdf").pages
    assert compute_psnr(np.asarray(page.images[0].image), image) > 30
