"""Stands in for logind on a private bus. Each line of input is a signal to send.

Session 1 belongs to this user and session 2 to another. After `watch PID...`, each release of an
inhibitor lock says which of those processes still existed.
"""
import os, select, sys
from jeepney import DBusAddress, HeaderFields, MessageType, new_error, new_method_return, new_signal
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import open_dbus_connection

NAME, ROOT = "org.freedesktop.login1", "/org/freedesktop/login1"
bus = open_dbus_connection(sys.argv[1], enable_fds=True)
locks, watched = [], []
bus.send_and_get_reply(message_bus.RequestName(NAME))
print("ready", flush=True)


def signal(word, session="1"):
    at = lambda path, interface: DBusAddress(ROOT + path, interface=interface)
    path = "/session/_3" + session
    if word in ("sleep", "wake"):
        return new_signal(at("", NAME + ".Manager"), "PrepareForSleep", "b", (word == "sleep",))
    if word in ("Lock", "Unlock"):
        return new_signal(at(path, NAME + ".Session"), word)
    changed = (NAME + ".Session", {word: ("b", True)}, [])
    properties = at(path, "org.freedesktop.DBus.Properties")
    return new_signal(properties, "PropertiesChanged", "sa{sv}as", changed)


def answer(call):
    path, member = call.header.fields[HeaderFields.path], call.header.fields[HeaderFields.member]
    if member == "Inhibit":
        ours, theirs = os.pipe()
        locks.append(ours)
        bus.send(new_method_return(call, "h", (theirs,)))
        os.close(theirs)
        return print("inhibited", call.body[0], call.body[3], flush=True)
    if member != "Get" or call.body != (NAME + ".Session", "User"):
        return bus.send(new_error(call, "org.freedesktop.DBus.Error.UnknownMethod"))
    uid = os.getuid() + path.endswith("2")
    print("asked about", path[-1], flush=True)
    bus.send(new_method_return(call, "v", (("(uo)", (uid, f"{ROOT}/user/_{uid}")),)))


while True:
    ready = select.select([0, bus.sock, *locks], [], [])[0]
    for lock in set(ready) & set(locks):
        print("released with", [int(pid) for pid in watched if os.path.exists(f"/proc/{pid}")], flush=True)
        locks.remove(lock)
        os.close(lock)
    if 0 in ready:
        for line in (os.read(0, 4096) or sys.exit()).decode().splitlines():
            word, *rest = line.split()
            if word == "watch":
                watched = rest
            else:
                bus.send(signal(word, *rest))
    try:
        while message := bus.receive(timeout=0):
            if message.header.message_type == MessageType.method_call:
                answer(message)
    except TimeoutError:
        pass
