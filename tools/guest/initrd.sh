# shellcheck shell=bash
# The first file system of a guest, for any architecture.

modules=(virtio_pci 9pnet_virtio 9p virtio_console overlay crc32_generic rdma_rxe rdma_ucm dummy
  virtio_net sch_netem)

# make_initrd BUSYBOX: makes result/initrd from the kernel that is unpacked in the folder `package`.
make_initrd() {
  local version file number=100
  [ -d package/lib ] || ln -s usr/lib package/lib
  version=$(ls package/lib/modules)
  mkdir -p tree/{bin,modules,proc,sys,dev,host,changes,root}
  depmod --basedir package "$version"
  while read -r file; do # Numbered, so that their names sort in the order of loading.
    number=$((number + 1))
    xz -dcf "$file" >"tree/modules/$number-$(basename "$file" .xz)"
  done < <(modprobe --all --config /dev/null --dirname package --set-version "$version" \
    --show-depends "${modules[@]}" | awk '$1 == "insmod" && !seen[$2]++ { print $2 }')
  cp "$1" tree/bin/busybox
  install -m 755 "${root:?}/tools/guest/init" tree/init
  (cd tree && find . | cpio --create --format=newc --owner=0:0 --quiet) >result/initrd
}
