<?xml version="1.0" encoding="UTF-8"?>
<openbox_menu xmlns="http://openbox.org/">
  <menu id="root-menu" label="Start">
    <item label="Browser"><action name="Execute"><command>/opt/hearth/start-browser</command></action></item>
    <item label="Terminal"><action name="Execute"><command>xterm -fa monospace -fs 11</command></action></item>
  </menu>
</openbox_menu>
