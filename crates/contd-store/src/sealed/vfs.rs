//! A SQLite file system that seals all it writes. It is SQLite's own, with five methods of each
//! file replaced, so locking and syncing are as for any database.
#![allow(unsafe_code, reason = "SQLite has only a C interface for this")]

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Once, Weak};
use std::{io, ptr, slice};

use contd_core::lock;
use rusqlite::ffi::{self, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};

use super::layout::{Layout, PAGE};
use super::{Cipher, OVERHEAD};

pub(crate) const NAME: &CStr = c"contd-sealed";

/// By the directory of the database.
static CIPHERS: Mutex<BTreeMap<PathBuf, Weak<Cipher>>> = Mutex::new(BTreeMap::new());

/// Has the database in `dir` sealed with `cipher`, when it is opened with [`NAME`].
pub(crate) fn attach(dir: &Path, cipher: &Arc<Cipher>) -> io::Result<()> {
    static REGISTERED: Once = Once::new();
    // SAFETY: SQLite always has a default file system, which it never frees, and ours is leaked.
    // Of its methods only `xOpen` reads its first argument.
    REGISTERED.call_once(|| unsafe {
        let system = ffi::sqlite3_vfs_find(ptr::null());
        let sealed = sqlite3_vfs {
            zName: NAME.as_ptr(),
            pAppData: system.cast(),
            xOpen: Some(open),
            ..*system
        };
        ffi::sqlite3_vfs_register(Box::leak(Box::new(sealed)), 0);
    });
    let mut ciphers = lock(&CIPHERS);
    ciphers.retain(|_, cipher| cipher.strong_count() > 0);
    ciphers.insert(dir.canonicalize()?, Arc::downgrade(cipher));
    Ok(())
}

/// What the `pMethods` of an open file points to.
#[repr(C)]
struct Sealed {
    methods: sqlite3_io_methods,
    system: &'static sqlite3_io_methods,
    file: *mut sqlite3_file,
    layout: Layout,
    cipher: Arc<Cipher>,
}

/// Calls a method of the system's on the file.
macro_rules! system {
    ($sealed:expr, $method:ident $(, $argument:expr)*) => {
        match $sealed.system.$method {
            // SAFETY: the file is open, and each caller gives a buffer with its true length.
            Some(method) => unsafe { method($sealed.file $(, $argument)*) },
            None => ffi::SQLITE_IOERR,
        }
    };
}

impl Sealed {
    /// # Safety
    /// [`open`] has opened `file`, and it stays open.
    unsafe fn of<'a>(file: *mut sqlite3_file) -> &'a Self {
        // SAFETY: `open` pointed `pMethods` at a `Sealed`, which lives until `close`.
        unsafe { &*(*file).pMethods.cast() }
    }

    /// `target` starts as zeros.
    fn read(&self, target: &mut [u8], offset: u64) -> c_int {
        let (mut done, mut buffer) = (0, [0u8; PAGE as usize + OVERHEAD]);
        while done < target.len() {
            let unit = self.layout.unit_at(offset + done as u64);
            let sealed = &mut buffer[..unit.len + OVERHEAD];
            match system!(
                self,
                xRead,
                sealed.as_mut_ptr().cast(),
                sealed.len() as c_int,
                unit.offset().cast_signed()
            ) {
                ffi::SQLITE_OK => {}
                failure => return failure,
            }
            let Ok(text) = self.cipher.open(&self.layout.place(unit), sealed) else {
                return if self.may_be_torn(offset, target.len()) {
                    ffi::SQLITE_OK
                } else {
                    ffi::SQLITE_IOERR_DATA
                };
            };
            let text = &text[(offset + done as u64 - unit.start) as usize..];
            let size = text.len().min(target.len() - done);
            target[done..][..size].copy_from_slice(&text[..size]);
            done += size;
        }
        ffi::SQLITE_OK
    }

    /// SQLite expects two kinds of read to meet a write that is not complete, and takes zeros to
    /// mean that: a glance at the database's header, and the search for the log's end after a crash.
    fn may_be_torn(&self, offset: u64, size: usize) -> bool {
        match self.layout {
            Layout::Database => offset == 0 && size < PAGE as usize,
            Layout::Wal => self.layout.unit_at(offset).len < PAGE as usize,
        }
    }

    fn write(&self, text: &[u8], offset: u64) -> c_int {
        let unit = self.layout.unit_at(offset);
        match self.cipher.seal(&self.layout.place(unit), text) {
            Ok(sealed) if (unit.start, unit.len) == (offset, text.len()) => {
                system!(
                    self,
                    xWrite,
                    sealed.as_ptr().cast(),
                    sealed.len() as c_int,
                    unit.offset().cast_signed()
                )
            }
            _ => ffi::SQLITE_IOERR_WRITE,
        }
    }
}

unsafe extern "C" fn open(
    vfs: *mut sqlite3_vfs,
    name: ffi::sqlite3_filename,
    file: *mut sqlite3_file,
    flags: c_int,
    out_flags: *mut c_int,
) -> c_int {
    // SAFETY: SQLite gives room for a file, and closes it after a failure unless this is null.
    unsafe { (*file).pMethods = ptr::null() };
    // Any other file would be a journal or a temporary table, in the clear.
    let layout = match flags & (ffi::SQLITE_OPEN_MAIN_DB | ffi::SQLITE_OPEN_WAL) {
        ffi::SQLITE_OPEN_MAIN_DB if !name.is_null() => Layout::Database,
        ffi::SQLITE_OPEN_WAL if !name.is_null() => Layout::Wal,
        _ => return ffi::SQLITE_CANTOPEN,
    };
    // SAFETY: a name is a C string.
    let path = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()));
    let Some(cipher) = path.parent().and_then(|dir| lock(&CIPHERS).get(dir)?.upgrade()) else {
        return ffi::SQLITE_CANTOPEN;
    };
    // SAFETY: `attach` put the system's file system here, whose methods are static.
    unsafe {
        let system: *mut sqlite3_vfs = (*vfs).pAppData.cast();
        let opened = (*system)
            .xOpen
            .map_or(ffi::SQLITE_CANTOPEN, |open| open(system, name, file, flags, out_flags));
        if opened == ffi::SQLITE_OK {
            let system = &*(*file).pMethods;
            let methods = sqlite3_io_methods {
                // The next version maps files into memory.
                iVersion: 2,
                xRead: Some(read),
                xWrite: Some(write),
                xTruncate: Some(truncate),
                xFileSize: Some(size),
                xClose: Some(close),
                ..*system
            };
            (*file).pMethods =
                Box::into_raw(Box::new(Sealed { methods, system, file, layout, cipher })).cast();
        }
        opened
    }
}

unsafe extern "C" fn read(
    file: *mut sqlite3_file,
    target: *mut c_void,
    size: c_int,
    offset: i64,
) -> c_int {
    // SAFETY: SQLite gives an open file and room for `size` bytes, which are set before they are lent.
    unsafe {
        target.write_bytes(0, size as usize);
        Sealed::of(file)
            .read(slice::from_raw_parts_mut(target.cast(), size as usize), offset.cast_unsigned())
    }
}

unsafe extern "C" fn write(
    file: *mut sqlite3_file,
    text: *const c_void,
    size: c_int,
    offset: i64,
) -> c_int {
    // SAFETY: SQLite gives an open file and `size` bytes.
    unsafe {
        Sealed::of(file)
            .write(slice::from_raw_parts(text.cast(), size as usize), offset.cast_unsigned())
    }
}

unsafe extern "C" fn truncate(file: *mut sqlite3_file, size: i64) -> c_int {
    // SAFETY: SQLite gives an open file.
    let sealed = unsafe { Sealed::of(file) };
    system!(sealed, xTruncate, sealed.layout.unit_at(size.cast_unsigned()).offset().cast_signed())
}

unsafe extern "C" fn size(file: *mut sqlite3_file, size: *mut i64) -> c_int {
    // SAFETY: SQLite gives an open file.
    let (sealed, mut on_disk) = (unsafe { Sealed::of(file) }, 0);
    let outcome = system!(sealed, xFileSize, &mut on_disk);
    // SAFETY: it gives room for the answer.
    unsafe { size.write(sealed.layout.capacity(on_disk.cast_unsigned()).cast_signed()) };
    outcome
}

unsafe extern "C" fn close(file: *mut sqlite3_file) -> c_int {
    // SAFETY: `open` made this box, and SQLite closes a file once.
    let sealed = unsafe { Box::from_raw((*file).pMethods.cast::<Sealed>().cast_mut()) };
    system!(sealed, xClose)
}
