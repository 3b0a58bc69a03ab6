id: h5-catalog
version: 0.1.0
description: Lists an HDF5 file's datasets, with the archive's record of its sample.
runtime:
  api: 2
  entrypoint: runtime/extension.py
  requires: [h5py>=3]
  tools:
    - name: describe
      description: List an HDF5 file's datasets, and look its sample up in the lab's archive.
      actionClass: read
      inputSchema:
        type: object
        properties:
          file: {type: string, description: The file's path in the workspace}
        required: [file]
        additionalProperties: false
  permissions:
    fs: {read: [workspace]}
    net: [archive.example.org]
  config:
    - key: samples
      type: string
      default: https://archive.example.org/samples
      description: Where the archive keeps your group's samples
    - key: token
      type: secret
      description: Your token for the archive
