import tracemalloc

import numpy as np
import pypdf

from napari_deshadow.core.photo import Photo
from napari_deshadow.io.pdf import PdfWriter


def test_memory_does_not_grow_with_the_page_count(tmp_path):
    def measure_peak_bytes(page_count):
        tracemalloc.start()
        writer, rng = PdfWriter("title"), np.random.default_rng(0)
        for _ in range(page_count):
            writer.add_photo(Photo(rng.integers(0, 256, (300, 300, 3), np.uint8), True, "PNG"))
        writer.save_document(tmp_path / "out.pdf")
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    measure_peak_bytes(1)  # imports the codec
    growth = measure_peak_bytes(40) - measure_peak_bytes(4)
    assert growth < 50_000  # one page takes 50 kB


def test_title_stays_text(tmp_path):
    title = "Büro (1) \\ ) >> /JS 図"
    writer = PdfWriter(title)
    writer.add_photo(Photo(np.zeros((20, 30), np.uint8), False, "PNG"))
    writer.save_document(tmp_path / "out.pdf")
    assert pypdf.PdfReader(tmp_path / "out.pdf", strict=True).metadata.title == title


def test_long_receipt_breaks_between_lines(tmp_path):
    receipt = np.full((2000, 200), 255, np.uint8)
    receipt[np.arange(2000) % 20 >= 6, 20:180] = 0
    writer = PdfWriter("title", "A4")
    writer.add_photo(Photo(receipt, False, "PNG"))
    writer.save_document(tmp_path / "out.pdf")
    pages = [page.images[0].image for page in pypdf.PdfReader(tmp_path / "out.pdf").pages]
    assert sum(page.height for page in pages) == 2000
    assert all(np.asarray(page)[0].min() > 200 for page in pages)
