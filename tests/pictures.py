import base64
import io
import random

from PIL import Image


def picture(size, kind="PNG", *, noise=False):
    image = (
        Image.frombytes("RGB", size, random.Random(1).randbytes(size[0] * size[1] * 3))
        if noise
        else Image.new("RGB", size)
    )
    image.save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def sent_images(request):
    parts = [part for m in request.body["messages"] if isinstance(m["content"], list) for part in m["content"]]
    urls = [part["image_url"]["url"] for part in parts if "image_url" in part]
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]
