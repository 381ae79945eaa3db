"""Times DETR with and without the second look, image by image in turn, on COCO's val2017."""

import argparse
import time

from detectron2.engine import DefaultPredictor

from adamixer import predictor_config
from adamixer.data import prepare_data, read_image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="use every Nth image")
    records = prepare_data(None, None, None, training=False).val[:: parser.parse_args().every]
    settings = [[f"test.second_look={look}"] for look in (False, True)]
    predictors = [DefaultPredictor(predictor_config("detr/r50", None, each)) for each in settings]
    seconds = [0.0, 0.0]
    for number, record in enumerate([records[0], *records]):
        image = read_image(record)[:, :, ::-1]
        for index, predictor in enumerate(predictors):
            start = time.perf_counter()
            predictor(image)
            seconds[index] += (time.perf_counter() - start) * (number > 0)  # the first warms up
    plain, look = (total / len(records) for total in seconds)
    print(
        f"{len(records)} images: {plain:.2f} s each, and {look:.2f} s with it: {look / plain:.2f}x"
    )


if __name__ == "__main__":
    main()
