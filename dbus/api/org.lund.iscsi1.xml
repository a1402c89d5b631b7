<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
 "http://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">
<node>
  <!-- On /org/lund/iscsi1, beside org.freedesktop.DBus.ObjectManager. -->
  <interface name="org.lund.iscsi1.Manager">
    <!-- Returns once the device can do I/O. -->
    <method name="Attach">
      <arg name="name" type="s" direction="in"/>
      <arg name="target" type="s" direction="in"/>
      <arg name="portals" type="as" direction="in"/>
      <arg name="lun" type="t" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="volume" type="o" direction="out"/>
      <arg name="device" type="s" direction="out"/>
    </method>
    <!-- An unknown name is success. -->
    <method name="Detach">
      <arg name="name" type="s" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
    </method>
    <!-- Changes what the options name, under I/O. -->
    <method name="Update">
      <arg name="name" type="s" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
    </method>
    <!-- Looks again now. The empty name means every volume. -->
    <method name="Repair">
      <arg name="name" type="s" direction="in"/>
    </method>
    <!-- Follows a LUN that has grown. -->
    <method name="Resize">
      <arg name="name" type="s" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="bytes" type="t" direction="out"/>
    </method>
    <!-- Returns once the volume is mounted there. A volume may have several mounts. -->
    <method name="Mount">
      <arg name="name" type="s" direction="in"/>
      <arg name="directory" type="s" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
    </method>
    <!-- A directory where nothing is mounted is success. -->
    <method name="Unmount">
      <arg name="directory" type="s" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
    </method>
    <!-- Lists targets, each with its portals. Leaves no records. -->
    <method name="Discover">
      <arg name="portal" type="s" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="targets" type="a(sas)" direction="out"/>
    </method>
    <!-- Evicts a dead holder without attaching. Challenges every LUN before it preempts any. -->
    <method name="Fence">
      <arg name="luns" type="aa{sv}" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
    </method>
    <!-- Frees a parked reservation. -->
    <method name="Release">
      <arg name="target" type="s" direction="in"/>
      <arg name="portals" type="as" direction="in"/>
      <arg name="lun" type="t" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
    </method>
    <!-- Tests whether an array can fence, on a scratch LUN. A failed check is a finding, not an error. -->
    <method name="Qualify">
      <arg name="target" type="s" direction="in"/>
      <arg name="portals" type="as" direction="in"/>
      <arg name="lun" type="t" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="findings" type="aa{sv}" direction="out"/>
    </method>
    <!-- Makes a volume of a device that was attached by hand, under I/O. -->
    <method name="Adopt">
      <arg name="name" type="s" direction="in"/>
      <arg name="existing" type="s" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="volume" type="o" direction="out"/>
      <arg name="device" type="s" direction="out"/>
    </method>
    <!-- Lists the iSCSI disks on sessions that lund did not make, and what Adopt would make of each. -->
    <method name="ListAdoptable">
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="disks" type="aa{sv}" direction="out"/>
    </method>
    <!-- Lists the maps, disks, sessions and node records that no volume has and nothing uses. -->
    <method name="ListLeaks">
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="leaks" type="aa{sv}" direction="out"/>
    </method>
    <!-- If any is in use, none is removed. One that is gone is success. -->
    <method name="RemoveLeaks">
      <arg name="ids" type="as" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="removed" type="as" direction="out"/>
    </method>
    <!-- Describes the disks of a target. Writes nothing, and leaves nothing behind. -->
    <method name="ListLuns">
      <arg name="target" type="s" direction="in"/>
      <arg name="portals" type="as" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="luns" type="aa{sv}" direction="out"/>
    </method>
    <!-- Takes the paths to a portal, or with "" those through option interface, out of use. -->
    <method name="Drain">
      <arg name="portal" type="s" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
    </method>
    <!-- Undoes Drain, and returns once the paths work. -->
    <method name="Undrain">
      <arg name="portal" type="s" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
    </method>
    <!-- A row has a portal or an interface. -->
    <method name="ListDrains">
      <arg name="drains" type="aa{sv}" direction="out"/>
    </method>
    <!-- Mounts a filesystem that has died again, and restarts the services that require the volume. -->
    <method name="Recover">
      <arg name="name" type="s" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="recovered" type="b" direction="out"/>
    </method>
    <!-- Returns the free space of a filesystem to the array. -->
    <method name="Trim">
      <arg name="name" type="s" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="bytes" type="t" direction="out"/>
    </method>
    <!-- The kernel's I/O counters for the named volumes and their paths. No name means every volume. -->
    <method name="ReadCounters">
      <arg name="names" type="as" direction="in"/>
      <arg name="volumes" type="aa{sv}" direction="out"/>
    </method>
    <!-- Says what a method would change if it were called with these arguments, and changes nothing. -->
    <method name="Preview">
      <arg name="method" type="s" direction="in"/>
      <arg name="arguments" type="av" direction="in"/>
      <arg name="changes" type="as" direction="out"/>
    </method>
    <!-- A row holds a volume's properties, and its object as Path. -->
    <method name="ListVolumes">
      <arg name="volumes" type="aa{sv}" direction="out"/>
    </method>
    <method name="GetVolume">
      <arg name="name" type="s" direction="in"/>
      <arg name="volume" type="o" direction="out"/>
    </method>
    <property name="Version" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const"/>
    </property>
    <property name="HostId" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const"/>
    </property>
  </interface>

  <!-- On each object below /org/lund/iscsi1/volume. -->
  <interface name="org.lund.iscsi1.Volume">
    <property name="Name" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const"/>
    </property>
    <property name="Target" type="s" access="read"/>
    <property name="Lun" type="t" access="read"/>
    <property name="Portals" type="as" access="read"/>
    <property name="WWID" type="s" access="read"/>
    <property name="Device" type="s" access="read"/>
    <property name="Size" type="t" access="read"/>
    <property name="ReadOnly" type="b" access="read"/>
    <property name="Exclusive" type="b" access="read"/>
    <property name="Holder" type="s" access="read"/>
    <property name="Keys" type="as" access="read"/>
    <property name="Persistent" type="b" access="read"/>
    <property name="Labels" type="a{ss}" access="read"/>
    <property name="RideOut" type="s" access="read"/>
    <property name="RideOutInForce" type="s" access="read"/>
    <property name="State" type="s" access="read"/>
    <property name="Health" type="s" access="read"/>
    <property name="Reason" type="s" access="read"/>
    <property name="PathsUp" type="u" access="read"/>
    <property name="PathsWanted" type="u" access="read"/>
    <property name="Paths" type="aa{sv}" access="read"/>
    <property name="Mounts" type="aa{sv}" access="read"/>
    <property name="Discover" type="b" access="read"/>
    <property name="AutoDetach" type="b" access="read"/>
    <property name="UnmountedFrom" type="s" access="read"/>
    <property name="Encrypted" type="b" access="read"/>
    <property name="ActivateLVM" type="b" access="read"/>
    <property name="AutoRecover" type="b" access="read"/>
    <property name="Declared" type="b" access="read"/>
    <property name="PassphraseFile" type="s" access="read"/>
    <property name="ExtraPaths" type="aa{sv}" access="read"/>
    <property name="Interfaces" type="as" access="read"/>
    <property name="InitiatorName" type="s" access="read"/>
    <property name="ChapUser" type="s" access="read"/>
    <property name="ChapUserIn" type="s" access="read"/>
    <property name="DiscoveryChapUser" type="s" access="read"/>
    <property name="DiscoveryChapUserIn" type="s" access="read"/>
  </interface>
</node>
