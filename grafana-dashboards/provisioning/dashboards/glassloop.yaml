apiVersion: 1
providers:
  - name: glassloop
    type: file
    folder: glassloop
    folderUid: glassloop
    disableDeletion: true
    allowUiUpdates: false
    options:
      path: /etc/glassloop/dashboards
