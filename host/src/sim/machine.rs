//! The whole of a simulated file system: its tree, its space and its locks.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::{ErrorKind, Result};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;

use super::file::{Content, Luck};
use super::folder::{Folder, Inode};
use crate::disk::{BLOCK_BYTES, Kind, Space, Stat};

const ROOT: Inode = 1;
const TOTAL_BYTES: u64 = 1 << 40;

#[derive(Debug, Clone)]
pub(super) enum Node {
    File(Content),
    Folder(Folder),
}

#[derive(Debug, Clone)]
pub(super) struct Machine {
    pub rng: Rng,
    pub boots: u64,
    pub locks: BTreeSet<Inode>,
    nodes: BTreeMap<Inode, Arc<Node>>,
    next_inode: Inode,
    /// A folder that has a disk of its own, and how many bytes that takes.
    volume: Option<(PathBuf, u64)>,
}

impl Machine {
    pub(super) fn new(seed: u64) -> Self {
        let nodes = BTreeMap::from([(ROOT, Arc::new(Node::Folder(Folder::default())))]);
        Self {
            rng: Rng::with_seed(seed),
            boots: 1,
            locks: BTreeSet::new(),
            nodes,
            next_inode: ROOT + 1,
            volume: None,
        }
    }

    /// What the next process would find.
    pub(super) fn fork(&self, seed: u64) -> Self {
        let (mut nodes, mut reached) = (BTreeMap::new(), vec![ROOT]);
        while let Some(inode) = reached.pop() {
            let node = &self.nodes[&inode];
            if let (None, Node::Folder(folder)) = (nodes.insert(inode, Arc::clone(node)), &**node) {
                reached.extend(folder.inodes());
            }
        }
        Self {
            nodes,
            boots: self.boots,
            next_inode: self.next_inode,
            volume: self.volume.clone(),
            ..Self::new(seed)
        }
    }

    pub(super) fn cut_power(&mut self) {
        self.boots += 1;
        let (rng, mut luck) = (&mut self.rng, None);
        let is_uneven = rng.bool();
        for node in self.nodes.values_mut() {
            let luck = *luck.insert(luck.filter(|_| !is_uneven).unwrap_or_else(|| Luck::draw(rng)));
            match Arc::make_mut(node) {
                Node::File(content) => content.cut_power(luck, rng),
                Node::Folder(folder) => folder.cut_power(luck, rng),
            }
        }
    }

    /// Relative paths begin at the root, too.
    pub(super) fn find(&self, path: &Path) -> Result<Inode> {
        path.components().try_fold(ROOT, |inode, component| match component {
            Component::Normal(name) => self.child(inode, name)?.ok_or(ErrorKind::NotFound.into()),
            Component::ParentDir => Err(ErrorKind::Unsupported.into()),
            _ => Ok(inode),
        })
    }

    fn child(&self, folder: Inode, name: &OsStr) -> Result<Option<Inode>> {
        Ok(self.folder(folder)?.names().get(name).copied())
    }

    /// The folder that holds `path`, the name in it, and what has that name.
    fn place<'a>(&self, path: &'a Path) -> Result<(Inode, &'a OsStr, Option<Inode>)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::AlreadyExists)?;
        let parent = self.find(parent)?;
        Ok((parent, name, self.child(parent, name)?))
    }

    pub(super) fn folder(&self, inode: Inode) -> Result<&Folder> {
        match &*self.nodes[&inode] {
            Node::Folder(folder) => Ok(folder),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    pub(super) fn folder_mut(&mut self, inode: Inode) -> Result<&mut Folder> {
        match self.nodes.get_mut(&inode).map(Arc::make_mut) {
            Some(Node::Folder(folder)) => Ok(folder),
            _ => Err(ErrorKind::NotADirectory.into()),
        }
    }

    pub(super) fn file(&self, inode: Inode) -> Result<&Content> {
        match &*self.nodes[&inode] {
            Node::File(content) => Ok(content),
            Node::Folder(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub(super) fn file_mut(&mut self, inode: Inode) -> Result<&mut Content> {
        match self.nodes.get_mut(&inode).map(Arc::make_mut) {
            Some(Node::File(content)) => Ok(content),
            _ => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub(super) fn create(&mut self, path: &Path, node: Node) -> Result<()> {
        self.link(self.next_inode, path)?;
        self.nodes.insert(self.next_inode, Arc::new(node));
        self.next_inode += 1;
        Ok(())
    }

    /// A second name must be in another folder.
    pub(super) fn link(&mut self, inode: Inode, path: &Path) -> Result<()> {
        let (parent, name, None) = self.place(path)? else { return Err(ErrorKind::AlreadyExists.into()) };
        self.folder_mut(parent).map(|folder| folder.change(inode, None, Some(name)))
    }

    /// Within one folder, which is all that Flumen asks of a disk.
    pub(super) fn rename(&mut self, from: &Path, to: &Path, replaces: bool) -> Result<()> {
        let ((parent, old_name, inode), (new_parent, new_name, taken)) = (self.place(from)?, self.place(to)?);
        let inode = inode.ok_or(ErrorKind::NotFound)?;
        if parent != new_parent {
            return Err(ErrorKind::CrossesDevices.into());
        }
        if taken.is_some() && !replaces {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.folder_mut(parent)?.change(inode, Some(old_name), Some(new_name));
        if let Ok(content) = self.file_mut(inode) {
            content.changed = crate::since_epoch();
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, path: &Path) -> Result<()> {
        let (parent, name, Some(inode)) = self.place(path)? else { return Err(ErrorKind::NotFound.into()) };
        self.file(inode)?;
        self.folder_mut(parent)?.change(inode, Some(name), None);
        Ok(())
    }

    pub(super) fn stat(&self, inode: Inode) -> Stat {
        let folder = Stat { kind: Kind::Folder, device: 1, inode, ..Stat::default() };
        self.file(inode).map_or(folder, |content| Stat {
            kind: Kind::File,
            len: content.len() as u64,
            born: Some(content.born),
            modified_ns: content.modified.as_nanos() as i64,
            changed_ns: content.changed.as_nanos() as i64,
            ..folder
        })
    }

    pub(super) fn limit_space(&mut self, dir: &Path, free_bytes: Option<u64>) {
        self.volume = free_bytes.map(|free_bytes| (dir.to_owned(), self.bytes_under(dir) + free_bytes));
    }

    pub(super) fn space(&self, path: &Path) -> Space {
        let volume = self.volume.as_ref().filter(|(dir, _)| path.starts_with(dir));
        let free_bytes = volume.map_or(TOTAL_BYTES, |(dir, size)| size.saturating_sub(self.bytes_under(dir)));
        Space { total_bytes: TOTAL_BYTES, free_bytes }
    }

    fn bytes_under(&self, dir: &Path) -> u64 {
        self.find(dir).map_or(0, |inode| self.bytes_in(inode))
    }

    fn bytes_in(&self, inode: Inode) -> u64 {
        match &*self.nodes[&inode] {
            Node::File(content) => content.len().next_multiple_of(BLOCK_BYTES) as u64,
            Node::Folder(folder) => folder.names().values().map(|inode| self.bytes_in(*inode)).sum(),
        }
    }
}
