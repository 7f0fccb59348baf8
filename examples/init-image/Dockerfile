# The image for --init-image. Put the static `tenure` of your release beside this file, built for Linux on the containers' processor.
FROM scratch
COPY --chmod=555 tenure /tenure
